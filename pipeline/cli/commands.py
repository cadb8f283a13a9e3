"""The table of commands. Each is imported only when it runs, so none pays for another's libraries.

A command is a function that returns its exit status or None, or a `cyclopts.App` of the same name.
"""

from importlib.metadata import version

from cyclopts import App, Group, Parameter

# By heading: the command's name, where it is, and its line in the help.
COMMANDS = {
    "Run": [
        ("worker", "pipeline.cli.services:worker", "Run an app's jobs."),
        ("processor", "pipeline.cli.services:processor", "Run shards. Start more for failover and scale."),
        ("broker", "pipeline.cli.broker:broker", "Run the embedded Kafka alone, on loopback."),
    ],
    "Operate": [],
    "Inspect": [],
    "Set up": [
        ("setup", "pipeline.cli.setup:setup", "Create the namespace, or print the topics and ACLs it needs."),
    ],
}


def build_parser(chosen: str | None = None) -> App:
    """The `chosen` command's help is its whole docstring, and not its line in the table."""
    parser = App(
        name="pipeline",
        help="A job queue whose only server is Kafka.",
        version=lambda: version("kafka-job-pipeline"),
        default_parameter=Parameter(negative=()),
    )
    for place, (heading, commands) in enumerate(COMMANDS.items()):
        group = Group(heading, sort_key=place)
        for row, (name, path, summary) in enumerate(commands):
            parser.command(
                path, name=name, help=None if name == chosen else summary, group=group, sort_key=row
            )
    return parser
