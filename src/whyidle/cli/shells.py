"""Writes completion scripts from the parsers. They never call whyidle, so Tab does not wait for Python."""

from __future__ import annotations

import argparse
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from whyidle.settings import PERMISSIONS

_PATHS = ("FILE", "DIR", "PATH", "BEFORE", "AFTER")


class Argument(NamedTuple):
    flag: str  # empty for a positional one
    summary: str
    takes_value: bool
    takes_path: bool
    choices: str  # with spaces between them


class Command(NamedTuple):
    name: str
    summary: str
    flags: list[Argument]
    operand: Argument | None
    runs_job: bool  # from its first operand on, the words are the job's


def describe(parsers: Mapping[str, argparse.ArgumentParser]) -> list[Command]:
    from whyidle.rules import manual

    known = {"rule": [page.rule for page in manual.pages()], "allow": PERMISSIONS}
    commands = []
    for name, parser in parsers.items():
        arguments = [
            Argument(
                "".join(action.option_strings[-1:]),
                action.help or "",
                action.nargs != 0,
                action.metavar in _PATHS,
                " ".join(action.choices or known.get(action.dest, ())),
            )
            for action in parser._actions
        ]
        flags, operand = [each for each in arguments if each.flag], next((a for a in arguments if not a.flag), None)
        runs_job = any(action.nargs == argparse.REMAINDER for action in parser._actions)
        commands.append(Command(name, (parser.description or "").rstrip("."), flags, operand, runs_job))
    return commands


_BASH = """_whyidle() {
    local word=${COMP_WORDS[COMP_CWORD]} last=${COMP_WORDS[COMP_CWORD-1]} flags= valued= words= paths= job= i
    COMPREPLY=()
    if ((COMP_CWORD == 1)); then
        COMPREPLY=($(compgen -W "%(commands)s --help --version" -- "$word"))
        return
    fi
    # Bash splits --flag=value into three words.
    if [[ $word == = ]]; then word=; elif [[ $last == = ]]; then last=${COMP_WORDS[COMP_CWORD-2]}; fi
    case ${COMP_WORDS[1]} in
%(cases)s
    esac
    for ((i = 2; i < COMP_CWORD && job; i++)); do
        if [[ ${COMP_WORDS[i]} == -m || ${COMP_WORDS[i]} == -- || ${COMP_WORDS[i]} != -* ]]; then
            return  # the rest is the job's
        elif [[ " $valued " == *" ${COMP_WORDS[i]} "* ]]; then
            if [[ ${COMP_WORDS[i+1]} == = ]]; then i=$((i + 2)); else i=$((i + 1)); fi
        fi
    done
    if [[ " $valued " == *" $last "* ]]; then
        words= paths=
        case "${COMP_WORDS[1]} $last" in
%(values)s
        esac
    elif [[ $word == -* ]]; then
        words=$flags paths=
    fi
    [[ $paths ]] && return  # bash itself completes and quotes file names
    compopt +o default 2>/dev/null
    local before=${word%%"${word##*,}"}
    COMPREPLY=($(compgen -P "$before" -W "$words" -- "${word##*,}"))
}
complete -o default -F _whyidle whyidle
"""


def bash(commands: list[Command]) -> str:
    def offer(argument: Argument | None) -> str:
        return "" if argument is None else "paths=1" if argument.takes_path else f'words="{argument.choices}"'

    cases, values = [], []
    for each in commands:
        flags = " ".join(flag.flag for flag in each.flags)
        valued = " ".join(flag.flag for flag in each.flags if flag.takes_value)
        rest = "job=1 paths=1" if each.runs_job else offer(each.operand)
        cases.append(f'        {each.name}) flags="{flags}" valued="{valued}" {rest};;')
        offered = (flag for flag in each.flags if flag.takes_path or flag.choices)
        values += [f'            "{each.name} {flag.flag}") {offer(flag)};;' for flag in offered]
    names = " ".join(each.name for each in commands)
    return _BASH % {"commands": names, "cases": "\n".join(cases), "values": "\n".join(values)}


_ZSH = """#compdef whyidle
_whyidle() {
    if ((CURRENT == 2)); then
        local -a names=(%(commands)s)
        _describe command names || compadd -- --help --version
        return
    fi
    shift words
    ((CURRENT--))
    case $words[1] in
%(cases)s
    esac
}
if [[ $funcstack[1] == _whyidle ]]; then
    _whyidle "$@"
else
    (($+functions[compdef])) || { autoload -Uz compinit && compinit; }
    compdef _whyidle whyidle
fi
"""


def zsh(commands: list[Command]) -> str:
    def offer(argument: Argument) -> str:
        if argument.flag == "--allow":
            return f": :_sequence compadd - {argument.choices}"
        return ": :" + ("_files" if argument.takes_path else f"({argument.choices})" if argument.choices else " ")

    cases = []
    for each in commands:
        specs = []
        for flag in each.flags:
            summary = re.sub(r"[][:\\]", r"\\\g<0>", flag.summary)
            specs.append(f"{flag.flag}{'=' * flag.takes_value}[{summary}]{offer(flag) * flag.takes_value}")
        if each.operand:
            specs.append("*: :_files" if each.runs_job or each.operand.takes_path else f"1{offer(each.operand)}")
        until_job = ["-S", "-A", "-*"] * each.runs_job
        cases.append(f"        {each.name}) {shlex.join(['_arguments', *until_job, ':', *specs])};;")
    names = shlex.join(f"{each.name}:{each.summary}" for each in commands)
    return _ZSH % {"commands": names, "cases": "\n".join(cases)}


_FISH = """function __whyidle_in  # the command, then its flags with values if it runs a job
    set -l words (commandline -opc)
    test "$words[2]" = $argv[1]; or return 1
    set -q argv[2]; or return 0
    set -e words[1..2]
    while set -q words[1]
        string match -qr -- '^(-m$|--$|[^-])' $words[1]; and return 1  # the rest is the job's
        contains -- $words[1] $argv[2..-1]; and set -e words[1]
        set -e words[1]
    end
    return 0
end
complete -c whyidle -e
complete -c whyidle -n 'test (count (commandline -opc)) = 1' -f -l help
complete -c whyidle -n 'test (count (commandline -opc)) = 1' -f -l version
"""


def fish(commands: list[Command]) -> str:
    def offer(argument: Argument) -> list[str]:
        if argument.flag == "--allow":
            return ["-f", "-a", f"(__fish_append , {argument.choices})"]
        return ["-F"] if argument.takes_path else ["-f", *["-a", argument.choices] * bool(argument.choices)]

    lines = []
    for each in commands:
        lines.append(["-n", "test (count (commandline -opc)) = 1", "-f", "-a", each.name, "-d", each.summary])
        valued = [flag.flag for flag in each.flags if flag.takes_value and each.runs_job]
        inside = ["-n", " ".join(["__whyidle_in", each.name, *valued])]
        for flag in each.flags:
            name = ["-l" if flag.flag.startswith("--") else "-s", flag.flag.lstrip("-")]
            lines.append([*inside, *name, *(["-r", *offer(flag)] * flag.takes_value), "-d", flag.summary])
        if not each.runs_job and not (each.operand and each.operand.takes_path):
            lines.append([*inside, *(offer(each.operand) if each.operand else ["-f"])])
    return _FISH + "".join(f"complete -c whyidle {shlex.join(words)}\n" for words in lines)
