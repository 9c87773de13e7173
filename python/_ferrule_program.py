"""The `ferrule` command of a wheel. It starts the program, which lies in the package beside the
engine. It is outside the package, so that it need not import NumPy."""

import importlib
import os
import signal
import sys

PACKAGE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "ferrule")

if sys.platform == "win32":
    import ctypes
    import re
    import struct
    import subprocess

    kernel32 = ctypes.WinDLL("kernel32")

    def typed_arguments() -> str:
        """As they were typed, since each program has its own rules for quotes and wildcards."""
        kernel32.GetCommandLineW.restype = ctypes.c_wchar_p
        words = len(sys.orig_argv) - len(sys.argv) + 1
        return re.sub(
            rf'^(?:(?:"[^"]*"|[^ \t"])+(?:[ \t]+|$)){{{words}}}', "", kernel32.GetCommandLineW()
        )

    def tie_to_this_process(process: int) -> None:
        """Makes it end if this one is killed. Those that it starts are left alone."""
        kill_on_close, silent_breakaway, extended_limits = 0x2000, 0x1000, 9
        limits = struct.pack("16xI124x", kill_on_close | silent_breakaway)
        job = ctypes.c_void_p(kernel32.CreateJobObjectW(None, None))
        kernel32.SetInformationJobObject(job, extended_limits, limits, len(limits))
        kernel32.AssignProcessToJobObject(job, ctypes.c_void_p(process))

    def start_program() -> None:
        program = os.path.join(PACKAGE, "lib", "ferrule", "ferrule.exe")
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the program's to answer.
        child = subprocess.Popen(f'"{program}" {typed_arguments()}', close_fds=False)
        tie_to_this_process(child._handle)
        sys.exit(ctypes.c_int32(child.wait()).value)

else:

    def start_program() -> None:
        program = os.path.join(PACKAGE, "bin", "ferrule")
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        if sys.platform == "linux":  # Python adds LC_CTYPE to an environment that has no locale.
            os.environb.pop(b"LC_CTYPE", None)
            with open("/proc/self/environ", "rb") as given:
                for name, _, value in (each.partition(b"=") for each in given.read().split(b"\0")):
                    if name == b"LC_CTYPE":
                        os.environb[name] = value
        os.execv(program, [program, *sys.argv[1:]])


def main() -> None:
    if sys.argv[1:2] in (["compare"], ["serve"]):  # The program would have to guess the Python.
        command = importlib.import_module(f"ferrule._{sys.argv[1]}.command")
        sys.exit(command.main(sys.argv[2:]))
    start_program()
