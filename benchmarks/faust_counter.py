"""The peer in `benchmarks.kafka`: a Faust agent that only counts each user's events in a RocksDB Table."""

import os

import faust

PREFIX = os.environ["TIDEREC_KAFKA_PREFIX"]

app = faust.App(
    f"{PREFIX}-counter",
    broker="kafka://" + os.environ["TIDEREC_KAFKA_BROKERS"],
    store="rocksdb://",
    datadir=os.environ["TIDEREC_STATE"],
    web_bind="127.0.0.1",
    topic_partitions=4,
    topic_allow_declare="TIDEREC_TEST_BROKERS" in os.environ,
    topic_disable_leader=True,
)
counts = app.Table("counts", default=int, options={"driver": "rocksdict"})


@app.agent(app.topic(f"{PREFIX}.events", key_serializer="raw"))
async def count(events):
    seen = 0
    async for event in events:
        counts[event["user"]] += 1
        seen += 1
        if seen % 1000 == 0:
            os.write(1, b"counted %d;\n" % seen)


if __name__ == "__main__":
    app.main()
