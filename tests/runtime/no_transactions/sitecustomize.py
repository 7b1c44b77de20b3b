"""On PYTHONPATH, takes transactions out of feedline: records are written first, and then their position."""

import time

import confluent_kafka


class Producer(confluent_kafka.Producer):
    def __init__(self, properties):
        super().__init__({name: value for name, value in properties.items() if not name.startswith("transaction")})

    def init_transactions(self, timeout):
        pass

    def begin_transaction(self):
        pass

    def produce(self, topic, *arguments, **options):
        if "_feedline.offsets." in topic and len(self):
            self.flush(10)
            time.sleep(0.2)  # the real window is a few milliseconds, which random kills take minutes to find
        super().produce(topic, *arguments, **options)

    def commit_transaction(self, timeout):
        self.flush(timeout)


confluent_kafka.Producer = Producer
