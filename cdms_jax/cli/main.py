"""The `cdms` command. Nothing slow is imported until a command runs."""

import argparse
import gc
import importlib
import os
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from cdms_jax.cli.pipes import outlasting_readers
from cdms_jax.cli.usage import COMMANDS, HYDRA_OPTIONS, Command
from cdms_jax.errors import CdmsError, suggestion
from cdms_jax.version import __version__

_OVERRIDE = re.compile(r"[+~]{0,2}[\w./@]+=|~\w[\w.]*$|~hydra/[\w/]+$")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}. See {self.prog} --help.\n")


def run() -> NoReturn:
    """The entry point. Most of a short command is imports, during which collecting garbage is wasted."""
    gc.disable()
    gc.set_threshold(200_000, 20, 20)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")  # its idle threads would spin on the cores that JAX needs
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # as Ctrl-C, which also stops a sweep's workers
    with outlasting_readers():
        code = main()
    gc.freeze()  # spares the interpreter a last walk over all that JAX loaded
    sys.exit(code)


def main(argv: Sequence[str] | None = None) -> int:
    name, *words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(__version__ if name == "--version" else _overview())
        return 0
    try:
        if name not in COMMANDS:
            raise CdmsError(f"there is no command {name!r}. {suggestion(name, COMMANDS)}")
        return _run(name, COMMANDS[name], words)
    except (CdmsError, OSError) as error:
        print(f"cdms: {error}", file=sys.stderr)
    except MemoryError:
        print("cdms: there is not enough memory for this job.", file=sys.stderr)
    except KeyboardInterrupt:
        print(
            "cdms: stopped. No output is half written; the same command goes on from what was saved.", file=sys.stderr
        )
        return 130
    return 1


def _run(name: str, command: Command, words: list[str]) -> int:
    parser = _Parser(
        f"cdms {name}", f"cdms {name} {command.usage}", command.summary, add_help=False, allow_abbrev=False
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    only_shows = any(word.partition("=")[0] in ("-c", "--cfg") for word in words)
    for flags, options in (*command.options, *(HYDRA_OPTIONS if "SETTING" in command.usage else ())):
        parser.add_argument(*flags, **options).required &= not only_shows
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier result")
    if {"-h", "--help"} & set(words):
        from cdms_jax.cli.defaults import settings_help

        examples = "\n".join(f"  {example}" for example in command.examples)
        print(f"{parser.format_help()}\nexamples:\n{examples}\n{settings_help(name)}")
        return 0
    arguments = parser.parse_intermixed_args(words)
    arguments.overrides = [word for word in arguments.words if _OVERRIDE.match(word) and not _exists(word)]
    arguments.paths = [Path(word).expanduser() for word in arguments.words if word not in arguments.overrides]
    if arguments.overrides and "SETTING" not in command.usage:
        parser.error(f"takes no settings, but got {arguments.overrides[0]}")
    fewest, most = command.paths
    if not (only_shows or fewest <= len(arguments.paths) <= (len(arguments.paths) if most is None else most)):
        parser.error(f"takes {command.usage}, but got {len(arguments.paths)} paths")
    if not only_shows and (getattr(arguments, "resolve", False) or getattr(arguments, "package", None)):
        parser.error("--resolve and --package go with --cfg")
    return _execute(name, command, arguments)


def _execute(name: str, command: Command, arguments: argparse.Namespace) -> int:
    from cdms_jax.cli import console, overrides, replay

    options = vars(arguments)
    with console.session():
        start = replay.stored_settings(arguments.settings, arguments.overrides) if options.get("settings") else {}
        with overrides.running(overrides.Program(name, options.get("config_dir"), start)):
            if options.get("cfg"):
                text = overrides.shown(arguments.overrides, arguments.cfg, arguments.package, resolve=arguments.resolve)
                print(text, end="")
                return 0
            module = importlib.import_module(f"cdms_jax.cli.{command.module}")
            if not gc.isenabled():  # see `run`
                gc.freeze()
                gc.enable()
            return getattr(module, name)(arguments) or 0


def _exists(word: str) -> bool:
    return len(word) < 256 and Path(word).exists()


def _overview() -> str:
    commands = "\n".join(f"  {name:<11}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: cdms COMMAND [PATH...] [SETTING=VALUE...]\n\n"
        f"Positions in SuperCDMS detectors from raw phonon waveforms.\n\ncommands:\n{commands}\n\n"
        "Start with `cdms demo`. `cdms COMMAND --help` has examples and settings."
    )
