"""Carries what code has done to libraries: registries, hooks, patched classes and options.

A library may have been set up before this package was loaded, so there is no earlier state to
compare with. Instead the code says where to look, and the live process says what is there:

1. `screening` rules out, by a glance, the code that sets nothing up. That is most code.
2. `tracing` reads the rest, and follows its calls into the libraries' source, to the tables and
   variables that they write. `journal` keeps what was found.
3. `packing` takes what those hold now. So a hook that was removed is gone, and the last of several
   settings counts, whatever branches and loops led there.
   `outgoing` chooses what one job gets.
4. `receiving` puts in place what differs from the other side's own.

Compiled code has no tables to read. Such a call is made again if its arguments are beyond doubt,
and is named in a warning if not. The same steps bring a job's set-up back.
"""

from .job import JobSetup
from .journal import repeated
from .outgoing import Outgoing
from .receiving import accept
from .shipment import arriving

__all__ = ["JobSetup", "Outgoing", "accept", "arriving", "repeated"]
