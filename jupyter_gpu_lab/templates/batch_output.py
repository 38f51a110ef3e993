"""The bash that runs a batch file with its output in sbatch's files, and in the job's log too."""

import re
import shlex
from collections.abc import Mapping

_IN_FILE_NAMES = {
    "j": "${SLURM_JOB_ID:-$GPULAB_JOB}",
    "J": "${SLURM_JOB_ID:-$GPULAB_JOB}",
    "A": "${SLURM_ARRAY_JOB_ID:-${SLURM_JOB_ID:-$GPULAB_JOB}}",
    "a": "${SLURM_ARRAY_TASK_ID:-4294967294}",
    "u": "$(id -un)",
    "N": "$(hostname -s)",
    "n": "0",
    "t": "0",
    "s": "batch",
}
# Not a pipeline, which would last as long as anything that the file leaves in the background, and
# would not pass a signal on to it. An interrupt reaches every process by itself.
_RUN = """\
copy() {{ trap '' INT TERM; exec tee -a -- "$1"; }}
for file in "$output" "$error"; do : {opening}"$file"; done
exec 3> >(copy "$output")
copiers=($!)
if [[ $error == "$output" ]]; then exec 4>&3; else exec 4> >(copy "$error" 3>&- >&2); fi
copiers+=($!)
(trap - INT; exec {command} <{input} >&3 2>&4 3>&- 4>&-) &
batch=$!
exec 3>&- 4>&-
set +e
trap 'kill $batch' TERM
trap : INT
while wait $batch; status=$?; kill -0 $batch 2>/dev/null; do :; done
for _ in {{1..100}}; do kill -0 "${{copiers[@]}}" 2>/dev/null && sleep 0.05; done
exit $status
"""


def run_with_output(command: str, streams: Mapping[str, str], name: str, is_array: bool) -> str:
    """`streams` has sbatch's --output, --error, --input and --open-mode. `name` is for `%x`."""
    output = streams.get("output") or ("slurm-%A_%a.out" if is_array else "slurm-%j.out")
    error = streams.get("error") or output
    files = f"output={_file_name(output, name)}\nerror={_file_name(error, name)}\n"
    return files + _RUN.format(
        command=command,
        input=_file_name(streams.get("input") or "/dev/null", name),
        opening=">>" if streams.get("open-mode") == "append" else ">",
    )


def _file_name(pattern: str, job_name: str) -> str:
    """One word of bash for a name with sbatch's `%j`, `%4a` and the like in it."""
    words = []
    for width, letter, text in re.findall(r"%(\d*)([a-zA-Z%])|([^%]+|%)", pattern):
        value = _IN_FILE_NAMES.get(letter)
        if value is None:
            literal = {"%": "%", "x": job_name}.get(letter, f"%{width}{letter}")
            words.append(shlex.quote(text or literal))
        elif width and letter in "jJAant":
            words.append(f'"$(printf %{width}s "{value}" | tr " " 0)"')
        else:
            words.append(f'"{value}"')
    return "".join(words)
