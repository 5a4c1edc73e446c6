#!/usr/bin/env bash
# Install as a stranger would, from a wheel and from a git URL, and run the main commands with no extras.
source "$(dirname "$0")/environment.sh"
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source" "$work/project"
tar -C "$root" --exclude='./.*' --exclude={./build,./runs,'*.egg-info',__pycache__} -c . | tar -C "$work/source" -x
git -C "$work/source" init -q
git -C "$work/source" add .
git -C "$work/source" -c user.name=check -c user.email=check@localhost commit -qm source

"${PYTHON:-python3}" -m venv "$work/venv"
source "$work/venv/bin/activate"
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
export OMP_NUM_THREADS=1
pip wheel -q --no-deps --wheel-dir "$work" "$work/source"
export PIP_COMPILE=0
quietly install_torch
pip install -q "$work"/*.whl

cd "$work/project"
echo 'raise SystemExit("the project has its own trainer.py, and it was imported")' > trainer.py
samples=$(PYTHONPATH="$root/tests" python -c '
from acros.samples import sample_path
from support.tiny import tiny_backbone, tiny_tokenizer
tiny_backbone().save_pretrained("tiny"), tiny_tokenizer().save_pretrained("tiny")
print(sample_path("prose.txt").parent)')

run_commands() {  # $1: a new folder. `python -m` puts the project's folder first on the path.
  python -m acros induce --model tiny --data "$samples/prose.txt" --num_senses 4 --max_steps 2 --output_dir "$1/acros"
  python -m acros induce --model tiny --preset dictionary --save_backbone false --output_dir "$1/pathway"
  langfir discover --model tiny --data "$samples/sentences.tsv" --text_column de --language de --max_sentences 10 \
    --layer 1 --relative_scale 0.5 --output_dir "$1/vectors"
  langfir generate "The bank" --model tiny --vectors "$1/vectors" --max_new_tokens 3
  grep -q "Licence and cautions" "$1/acros/README.md"
  grep -q "Licence and cautions" "$1/vectors/README.md"
}
run_commands wheel

# In a clone's root, Python finds the clone's packages before the installed ones.
(cd "$work/source" && cp -r "$work/project/tiny" . && run_commands "$work/project/clone")

oldest=$(sed -n 's/.*"transformers>=\([0-9.]*\),.*/\1/p' "$root/setup.py")
pip uninstall -qy acros-langfir transformers kernels  # The oldest release fails beside the newest one's kernels.
pip install -q --no-compile "git+file://$work/source" "transformers==$oldest"
run_commands git

pip uninstall -qy acros-langfir
python -c '
from transformers import AutoModelForCausalLM, AutoTokenizer
for folder in ("wheel/acros", "wheel/pathway"):
    model = AutoModelForCausalLM.from_pretrained(folder, trust_remote_code=True)
    inputs = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)("The bank", return_tensors="pt")
    assert model.generate(**inputs, min_new_tokens=3, max_new_tokens=3).shape[1] == inputs.input_ids.shape[1] + 3'
echo "Both installs work, and a model saved under the newest Transformers loads under $oldest."
