from acros.cli import main
from support.cli import printed


def test_steer_prints_the_edit_and_a_continuation(acros_folder, capsys):
    text = printed(main, capsys, "steer", acros_folder, "bank", "The river bank was near", "--toward", "of")
    for part in ("KL 0.05", "rose", "fell", "after:"):
        assert part in text
