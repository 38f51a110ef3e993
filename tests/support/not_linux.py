"""Takes from a workspace's Pythons what only Linux has, and gives them macOS's F_GETPATH.

psutil and the standard library have their own code for macOS, so they still read /proc here.
"""

from support.harness import STARTUP

_TAKE_AWAY = r'''
import ctypes, errno, fcntl, select, signal, socket, time

_ONLY_LINUX = {
    os: """O_TMPFILE O_PATH O_DIRECT O_NOATIME sched_getaffinity sched_setaffinity memfd_create
        pidfd_open posix_fallocate posix_fadvise fdatasync copy_file_range splice pipe2 eventfd
        getxattr setxattr listxattr getresuid getrandom waitid""",
    time: "CLOCK_BOOTTIME",
    signal: "SIGRTMIN SIGPWR sigtimedwait sigwaitinfo pidfd_send_signal",
    socket: "SO_PEERCRED MSG_NOSIGNAL SOCK_CLOEXEC SOCK_NONBLOCK TCP_KEEPIDLE",
    select: "epoll",
    fcntl: "F_SETPIPE_SZ F_GETPIPE_SZ F_OFD_SETLK",
}
for module, names in _ONLY_LINUX.items():
    for name in names.split():
        vars(module).pop(name, None)
import selectors
selectors.DefaultSelector = selectors.PollSelector


def _is_ours():
    """Whether the nearest caller that is not the standard library's is this package."""
    frame = sys._getframe(2)
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    name = frame.f_globals.get("__package__") if frame else None
    return (name or "").startswith("jupyter_gpu_lab")


def _is_linuxs(path):
    return isinstance(path, str | os.PathLike) and str(path).startswith(("/proc", "/sys/", "/dev/shm"))


def _refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and _is_linuxs(arguments[0]) and _is_ours():
        raise FileNotFoundError(errno.ENOENT, "Only Linux has it", arguments[0])
    if event == "ctypes.dlopen" and ".so" in str(arguments[0]) and "/" not in str(arguments[0]):
        raise OSError(f"{arguments[0]}: only Linux has it")
    if event == "ctypes.dlsym" and arguments[1] in ("prctl", "unshare", "setns"):
        raise AttributeError(arguments[1])
    if event in ("socket.bind", "socket.connect") and arguments[0].family == socket.AF_UNIX:
        address = os.fsencode(arguments[1])
        if address.startswith(b"\0") or len(address) > 103:
            raise OSError(f"{address}: only Linux has such sockets")


def _readlink(path, *, _real=os.readlink, **options):
    if _is_linuxs(path) and _is_ours():
        raise FileNotFoundError(errno.ENOENT, "Only Linux has it", path)
    return _real(path, **options)


def _fcntl(descriptor, request, argument=0, *, _real=fcntl.fcntl, _readlink=os.readlink):
    if request == fcntl.F_GETPATH:
        return _readlink(b"/proc/self/fd/%d" % descriptor).ljust(len(argument), b"\0")
    return _real(descriptor, request, argument)


sys.addaudithook(_refuse)
os.readlink, fcntl.fcntl, fcntl.F_GETPATH = _readlink, _fcntl, 50
'''


def take_linux_from(workspace):
    text = (STARTUP / "sitecustomize.py").read_text() + _TAKE_AWAY
    workspace.add_to_path(
        workspace.write("../not-linux/site-packages/sitecustomize.py", text).parent
    )
