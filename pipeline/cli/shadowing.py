"""Notices a module of the user's that has this package's name."""

from pathlib import Path


def shadowing_problem() -> str | None:
    """This command runs all the same, but a script that Python starts from the folder would not."""
    if Path("state", "pipeline_state").is_dir():  # a clone of this project
        return None
    for marker, name, cure in (
        ("pipeline.py", "pipeline.py", "tasks.py"),
        ("pipeline/__init__.py", "pipeline/", "tasks/"),
    ):
        if Path(marker).is_file() and not Path(marker).resolve().parent.samefile(Path(__file__).parents[1]):
            return (
                f"Your own {name} in {Path.cwd()} has the name of the pipeline package, so `import pipeline` "
                f"gives only one of the two. Rename yours, to {cure} for example."
            )
    return None
