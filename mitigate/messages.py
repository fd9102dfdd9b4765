"""Progress messages for a terminal. As a library, the package leaves logging to its caller."""

import logging


def show_messages(level: int = logging.INFO) -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("mitigate", "datamodules"):
        logging.getLogger(package).setLevel(level)
