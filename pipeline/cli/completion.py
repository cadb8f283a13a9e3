"""`pipeline completion`."""

from typing import Literal

from pipeline.cli.commands import build_parser


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and flags. Save it where your shell looks for such scripts.

    For bash: `pipeline completion bash > ~/.local/share/bash-completion/completions/pipeline`
    """
    print(build_parser().generate_completion(prog_name="pipeline", shell=shell))
