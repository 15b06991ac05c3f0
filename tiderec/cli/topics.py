"""`tiderec topics`."""

from tiderec.cli import remote
from tiderec.cli.common import Config, Sets, overrides
from tiderec.schema import configuration


def topics(brokers: remote.Brokers = None, config: Config = None, sets: Sets = None) -> None:
    """Create and check the Kafka topics, so that producers can start before any worker."""
    from tiderec.stream.kafka.admin import prepare
    from tiderec.stream.kafka.topics import Topics

    kafka = configuration.build(overrides(config, sets=sets, kafka={"brokers": brokers, "create_topics": True})).kafka
    prepare(kafka)
    print(f"The topics are ready. Send events to {Topics.of(kafka).events}.")
