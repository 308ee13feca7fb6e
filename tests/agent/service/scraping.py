"""Reads /metrics as Prometheus's own client library parses it."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, text):
        self.text = text.decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum over the series that have these labels."""
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == f"unikprof_{name}" and labels.items() <= sample.labels.items()
        )
