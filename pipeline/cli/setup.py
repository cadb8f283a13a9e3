"""`pipeline setup`."""

from typing import Annotated

from cyclopts import Parameter

from pipeline.cli.flags import ENVIRONMENT, Json, Switch, Target
from pipeline.cli.output import counted, print_json, report, say, show, table
from pipeline.kafka.access import role_grants
from pipeline.kafka.layout import LEAST_SIZE_BYTES, TopicSpec, namespace_topics, overridden, queue_topics
from pipeline.kafka.setup import create_namespace
from pipeline.settings import Settings
from pipeline.wire.topics import Topics
from pipeline_state.policies.resolved import DEFAULT_QUEUE, ResolvedPolicies
from pipeline_state.records.policies import Policies


def setup(
    *,
    only_print: Annotated[Switch, Parameter(name="--print")] = False,
    queue: list[str] | None = None,
    shards: int | None = None,
    json: Json = False,
    target: Target = ENVIRONMENT,
) -> None:
    """Create the namespace. It is safe to repeat, and a processor does it by itself.

    Args:
        only_print: Connect to nothing, and print the topics and each role's ACLs for Kafka's administrator.
        queue: A queue whose topics to print. Repeat it for more.
        shards: How many shards a new namespace has, for good. By default PIPELINE_SHARDS, or 8.
    """
    settings = target.settings(shards=shards)
    if only_print:
        _print_needs(settings, queue or [DEFAULT_QUEUE], json)
        return
    count = create_namespace(settings)
    place = f"{settings.namespace!r} is ready at {settings.bootstrap_servers}"
    message = f"The namespace {place}, with {counted(count, 'shard')}."
    report(json, {"namespace": settings.namespace, "shards": count}, message)


def _print_needs(settings: Settings, queues: list[str], json: bool) -> None:
    topics, resolved = Topics(settings.namespace), ResolvedPolicies(Policies())
    specs = namespace_topics(topics, settings.shards, resolved.policies)
    specs += [spec for queue in queues for spec in queue_topics(topics, resolved.for_queue(queue))]
    specs = [spec._replace(config=overridden(spec.config, settings)) for spec in specs]
    roles = role_grants(topics)
    if json:
        acls = {role: [grant._asdict() for grant in grants] for role, grants in roles.items()}
        print_json({"topics": [spec._asdict() for spec in specs], "acls": acls})
        return
    _print_topics(specs)
    say("\nThe least ACLs for each role. A name that ends in * is a prefix.\n")
    rows = [
        (role, grant.resource, grant.name + "*" * grant.prefixed, ", ".join(grant.operations))
        for role, grants in roles.items()
        for grant in grants
    ]
    show(table(("ROLE", "RESOURCE", "NAME", "OPERATIONS"), rows, wrap=["OPERATIONS"]))


def _print_topics(specs: list[TopicSpec]) -> None:
    common = dict(set.intersection(*(set(spec.config.items()) for spec in specs)))
    say("Give every topic 3 replicas, and these settings:\n")
    say(
        "\n".join(f"  {name}={value}" for name, value in sorted({"min.insync.replicas": 2, **common}.items()))
    )
    say("\nEach queue has three ready topics and a dead one.\n")
    rows = [
        (name, partitions, " ".join(f"{key}={value}" for key, value in config.items() if key not in common))
        for name, partitions, config in specs
    ]
    show(table(("TOPIC", "PARTITIONS", "SETTINGS"), rows, wrap=["SETTINGS"]))
    say(
        "\nJobs depend on cleanup.policy, message.timestamp.type and each retention of -1. Leave out any "
        f"other setting that the cluster refuses. max.message.bytes may be as low as {LEAST_SIZE_BYTES}: "
        "`pipeline setup` then lowers the payload ceiling to fit."
    )
