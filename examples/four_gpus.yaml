# The paper's run: four GPUs in bfloat16, 128 rows of 2,048 tokens a step.
#   accelerate launch --config_file examples/four_gpus.yaml examples/run_induction.py --preset paper \
#     --model HuggingFaceTB/SmolLM2-360M --data HuggingFaceFW/fineweb --dataset_config sample-100BT --output_dir runs/paper
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
mixed_precision: bf16
num_machines: 1
num_processes: 4
machine_rank: 0
gpu_ids: all
use_cpu: false
