"""The parser of commands whose options are not a submit's, such as `%jobs rm`."""

import argparse
from typing import NoReturn

from ...errors import OptionError


class CommandParser(argparse.ArgumentParser):
    """It raises our error, where argparse's would exit."""

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")
