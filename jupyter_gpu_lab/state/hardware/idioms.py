"""How libraries ask about the hardware, and how their calls place tensors. Names only."""

import re

# Calls whose answer depends on the machine, by their whole dotted name.
PROBE = re.compile(
    r"""
    .*\.(is_available | (local_)?device_count | current_(device\w*|accelerator)
        | is_(bf16|tf32)_supported | get_device_(name|capability|properties)
        | is_\w*(cuda|gpu|bf16|mps)\w*_available | try_gpu | try_all_gpus | num_gpus
        | list_(physical|logical)_devices | gpu_device_name | getDeviceCount)
    | jax\.(default_backend|(local_)?devices)
    | torch\.(cuda\.amp\.(autocast|GradScaler) | (amp\.)?(autocast|GradScaler))
    """,
    re.VERBOSE,
)
GIVES_A_DEVICE = re.compile(r"torch\.device|.*\.(current_accelerator|try_gpu)")
VARIABLE = re.compile(
    r"\w+_VISIBLE_DEVICES|(LOCAL_|NODE_)?(RANK|WORLD_SIZE)|SLURM_(\w*GPUS\w*|PROCID|LOCALID|NTASKS)"
)
# Text without any of these has nothing to do with the hardware.
HINT = re.compile(
    r"available|device|cuda|gpu|autocast|GradScaler|backend|RANK|WORLD_SIZE|SLURM_", re.IGNORECASE
)
DEVICE_TEXT = re.compile(r"(cpu|cuda|mps|xpu|hpu|npu|xla|lazy|meta|privateuseone)(:.*)?")

# Calls with no effect, which a formula may hold.
PURE = re.compile(
    r"""
    abs|all|any|bool|float|format|getattr|hasattr|int|isinstance|len|list|max|min|range|round|sorted
    | str|sum|tuple | math\.\w+ | os\.(getenv|environ\.get) | contextlib\.nullcontext
    | torch\.(device|get_device_module|Generator)
    """,
    re.VERBOSE,
)
PURE_METHOD = re.compile(
    "count|device_count|endswith|format|get|is_available|join|lower|manual_seed|replace|split"
    "|startswith|strip|upper"
)

MOVING_METHODS = {"cuda": "cuda", "cpu": "cpu", "xpu": "xpu"}
CASTING_METHODS = {"half": "torch.float16", "bfloat16": "torch.bfloat16", "float": "torch.float32"}
DEVICE_ARGUMENTS = ("device", "map_location", "device_map")
DTYPE_ARGUMENTS = ("dtype", "torch_dtype")
# What these give is on no device, wherever their operand is.
OFF_DEVICE = re.compile(
    "shape|size|ndim|dim|dtype|numel|item|tolist|numpy|len|range|int|float|bool|str"
    "|(in|out)_features|config"
)
# These make a tensor or a layer on the default device, wherever their operands are.
FACTORY = re.compile(
    r"torch\.(tensor|(Float|Long|Int|Double|Bool)?Tensor|zeros|ones|empty|full|eye|arange|linspace"
    r"|rand|randn|randint|randperm|nn\.(?!Parameter|Sequential|Module|DataParallel|utils)[A-Z]\w*)"
)
ALWAYS_ON_THE_HOST = ("torch.from_numpy", "torch.load")
LAYER = re.compile(r"torch\.nn\.(?!Parameter$)[A-Z]\w*")
TENSOR = re.compile(r"torch\.(?!load|compile)([a-z]\w*|\w*Tensor)")
# Settings that a job takes over, by the call that sets them.
SETTERS = (
    "torch.set_default_device",
    "torch.set_default_dtype",
    "torch.set_float32_matmul_precision",
)
# Set-up that a job cannot repeat, and that matters if it came from the hardware.
SEEDERS = re.compile(r"(torch\.manual_seed|numpy\.random\.seed|random\.seed)")
