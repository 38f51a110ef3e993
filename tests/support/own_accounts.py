"""A cluster with a slurmdbd and a database of its own, so that a test can give it a past."""

import re
from datetime import UTC, datetime

from support.harness import CLUSTER_CONF, eventually, free_port
from support.own_cluster import OwnCluster


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


class OwnAccounts(OwnCluster):
    """`settings` are lines of slurmdbd.conf."""

    def __init__(self, tracked, *settings):
        auth = re.search(r"^AuthInfo=socket=([^,\s]+)", CLUSTER_CONF.read_text(), re.M)
        port, self._database_port = free_port(), free_port()
        super().__init__(
            "AccountingStorageType=accounting_storage/slurmdbd\nAccountingStorageHost=127.0.0.1",
            f"AccountingStoragePort={port}\nAccountingStoragePass={auth[1]}",
            f"AccountingStorageTRES={tracked}\nGresTypes=gpu,shard",
        )
        lines = [
            f"DbdHost=localhost\nDbdPort={port}\nSlurmUser=root\n{auth[0]}",
            f"PidFile={self.root}/dbd.pid\nStorageType=accounting_storage/mysql",
            f"StorageHost=127.0.0.1\nStoragePort={self._database_port}\nStorageUser=slurm",
        ]
        self._password = self.root.name
        (path := self.root / "slurmdbd.conf").touch(0o600)
        path.write_text("\n".join([*lines, f"StoragePass={self._password}", *settings, ""]))
        self._client = ("mariadb", "--no-defaults", "-NS", str(self.root / "socket"))

    def start(self):
        """With no node, since nothing is to run."""
        place = ("--no-defaults", "--user=root", f"--datadir={self.root}/database")
        self.admin("mariadb-install-db", *place, "--skip-test-db")
        where = (f"--socket={self.root}/socket", f"--port={self._database_port}")
        self._start("mariadbd", *place, *where, "--bind-address=127.0.0.1")
        grant = f"grant all on *.* to slurm@localhost identified by '{self._password}'"
        self._await("42", *self._client, "-e", f"{grant}; select 6 * 7")
        self._start("slurmdbd", "-D")
        self._await("root", "sacctmgr", "-nP", "show", "account")
        self._start("slurmctld", "-D")
        self._await("UP", "scontrol", "ping")

    def change(self, words):
        self.admin("sacctmgr", "-i", *words.split())

    def sql(self, statement):
        return self.admin(*self._client, "slurm_acct_db", "-e", statement).strip()

    def roll_up(self, first, last):
        """Has Slurm add up these days for sreport, which it does only for a cluster that existed."""
        eventually(lambda: self.sql("select tres from other_event_table where node_name=''"))
        self.sql(f"update other_event_table set time_start={at(first)} where node_name=''")
        self.change(f"roll {first} {last}")

    def add_run(self, job, user, account, start, end, held):
        """`held` counts resources by Slurm's names. With no `end` it is still running."""
        listed = self.admin("sacctmgr", "-nP", "show", "tres", "format=Type,Name,ID").split()
        numbers = {
            f"{kind}/{name}".rstrip("/"): n for kind, name, n in (e.split("|") for e in listed)
        }
        whose = f"select id_assoc from other_assoc_table where user='{user}' and acct='{account}'"
        row = dict.fromkeys(["cpus_req", "id_resv", "id_wckey", "id_group", "priority"], 0)
        row |= dict.fromkeys(["time_submit", "time_eligible", "time_start"], at(start))
        row |= {"id_job": job, "id_assoc": self.sql(whose), "id_user": self.admin("id", "-u", user)}
        row |= {"account": account, "job_name": "old", "partition": "main", "nodes_alloc": 1}
        row |= {"het_job_id": 0, "het_job_offset": 4294967294, "state_reason_prev": 0}
        row |= {"time_end": at(end) if end else 0, "state": 3 if end else 1, "timelimit": 2**32 - 1}
        row["tres_alloc"] = ",".join(f"{numbers[name]}={count}" for name, count in held.items())
        values = ", ".join(f"`{name}`='{str(value).strip()}'" for name, value in row.items())
        self.sql(f"insert into other_job_table set {values}")
