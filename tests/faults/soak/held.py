"""One allocation after another, with its warm process and its live workers."""

from collections import Counter

from parts import BACKENDS, dice, kill_one, processes, shell

import jupyter_gpu_lab as gpulab

# The workers' list must be what the cells have made it, whatever has died in between.
LIVE_CELL = "seen.append(turn); assert seen == wanted, 'a wrong answer'"


class Held:
    def __init__(self):
        self.job = self.backend = None
        self.records, self.faults, self.counts = [], [], Counter()
        self._is_struck = self._workers_may_be_dead = False
        self._wanted = shell.user_ns["seen"] = []

    def allocation(self):
        """A running one. It may have died only if it was struck."""
        if self.job and self.job.state.is_final:
            self.faults += [f"{self.job!r} ended by itself"] * (not self._is_struck)
            self.job = None
        if not self.job:
            self.backend = BACKENDS[self.counts["held"] % 2]
            line = f"--backend {self.backend} --gpus 1 -c 2 --mem 700M --wait --as held"
            shell.run_line_magic("alloc", line)
            self.job, self.records = shell.user_ns["held"], []
            self._is_struck = False  # but dead workers refuse cells until they are restarted
            self._wanted = list(shell.user_ns["seen"])
            self.counts["held"] += 1
        return self.job

    def strike(self):
        """A warm job's processes bear the allocation's name, so any job in it may be the one hit."""
        if not self.job:
            return
        workers = shell.user_ns.get("workers")
        victims = processes(self.job.id) + (processes(workers.id) if workers else [])
        if victims:
            self._mark("kill")
            kill_one(victims)
            self._is_struck = self._workers_may_be_dead = True
            self.counts["struck"] += 1

    def _mark(self, how):
        for record in self.records:
            if not record.job.state.is_final:
                record.hit.add(how)

    def run_live_cell(self, turn):
        self.allocation()
        wanted = [*self._wanted, turn]
        shell.run_cell(f"turn, wanted = {turn}, {wanted}")
        if not self._is_done(f"%%submit --live --as workers\n{LIVE_CELL}"):
            return
        self._wanted = wanted
        self.counts["live cells"] += 1
        if dice.random() < 0.4 and self._is_done("%alloc pull seen"):
            self.counts["live pulls"] += 1
            if shell.user_ns["seen"] != wanted:
                self.faults.append(f"a pull gave {shell.user_ns['seen']}, not {wanted}")

    def _is_done(self, cell):
        """After a death the workers are replaced, and start from the notebook's list."""
        error = shell.run_cell(cell).error_in_exec
        if error is None:
            return True
        if "a wrong answer" in str(error) or not self._workers_may_be_dead:
            self.faults.append(f"{cell!r} raised {error!r}")
        self._workers_may_be_dead = not shell.run_cell("%alloc restart").success
        self._wanted = list(shell.user_ns["seen"])
        self.counts["restarts"] += 1
        return False

    def release(self):
        if self.job and not self.job.state.is_final:
            self._mark("cancel")
            try:
                shell.run_line_magic("alloc", "release")
            except gpulab.GpulabError as error:
                self.faults += [f"a release failed: {error}"] * (not self.job.state.is_final)
            self.job.wait(200)
        self.job = None
