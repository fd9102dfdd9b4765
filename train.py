"""The same as `mitigate train`."""

import sys

from mitigate.commands.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
