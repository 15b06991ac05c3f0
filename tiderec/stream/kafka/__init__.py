"""Kafka: the topics, a client for applications on kafka-python, and the worker's transport on librdkafka."""
