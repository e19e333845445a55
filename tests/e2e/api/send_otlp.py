"""Sends a CRI log's lines with the OpenTelemetry SDK, as its collector's container parser would.

Usage: send_otlp.py URL RESOURCE_JSON LOG_FILE
"""

import json
import sys
from datetime import datetime
from pathlib import Path

from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource


def nanoseconds(time: str) -> int:
    whole, _, fraction = time.removesuffix("Z").partition(".")
    seconds = int(datetime.fromisoformat(f"{whole}+00:00").timestamp())
    return seconds * 10**9 + int(fraction.ljust(9, "0"))


def main(url: str, resource: str, log_file: str) -> None:
    provider = LoggerProvider(resource=Resource.create(json.loads(resource)))
    exporter = OTLPLogExporter(endpoint=url, compression=Compression.Gzip)
    provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
    logger = provider.get_logger("tail")
    for line in Path(log_file).read_text().splitlines():
        time, stream, _, text = line.split(" ", 3)
        attributes = {"log.iostream": stream}
        logger.emit(timestamp=nanoseconds(time), body=text, attributes=attributes)
    provider.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
