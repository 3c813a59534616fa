# Completion for virt-trace. Commands, actions and options come from its own --help.
# shellcheck shell=bash

_virt_trace_offer() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(grep -E '^[[:alnum:]@_.:+=-]+$' |
        awk -v typed="$cur" 'index($0, typed) == 1 || typed == ""')
}

_virt_trace_files() {
    compopt -o filenames 2>/dev/null
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -f -- "$cur")
}

# Sets `command` to the words that name it, and `help` to what it says of itself.
_virt_trace_find_command() {
    local word

    help=$("$1" --help)
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word =~ ^[a-z]+$ && $help == *$'\n'"  ${command[*]}${command:+ }$word "* ]]; then
            command+=("$word")
            help=$("$1" "${command[@]}" --help)
        fi
    done
}

_virt_trace() {
    local cur=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} command=() help

    COMPREPLY=()
    [[ $before != = ]] || before=${COMP_WORDS[COMP_CWORD - 2]}
    [[ $cur != = ]] || cur=
    _virt_trace_find_command "$1"

    local usage value
    usage=$(sed -n '2s/.*\(…\|?\|\.\.\.\)\]//p' <<<"$help")
    value=$(awk -v option="$before" '$1 == option "," || index($0, " " option "=") && /^  -/ {
        if (sub(/^[^=]*=/, "")) print $1 }' <<<"$help")

    if [[ $value == *FILE* || $value =~ ^(OUT|CAPTURE|FOLDER|REQUEST)$ ]]; then
        _virt_trace_files
    elif [[ $value ]]; then
        _virt_trace_offer < <(tr '|' '\n' <<<"$value" | grep '^[a-z]')
    elif [[ $cur == -* ]]; then
        _virt_trace_offer < <(grep -oP '^  (-., )?\K--[a-z-]+' <<<"$help")
    elif ((!${#command[@]})); then
        _virt_trace_offer < <(grep -oP '^  \K[a-z]+' <<<"$help")
    elif [[ $before == "${command[-1]}" && $usage =~ ^\ \[?[a-z] ]]; then
        _virt_trace_offer < <(grep -oP '(?<![-\w])[a-z]+' <<<"$usage")
    else
        [[ ${command[0]} == fleet || ! $usage =~ VM|\ A\ B ]] ||
            _virt_trace_offer < <(timeout 2 "$1" list 2>/dev/null | awk 'NR > 1 { print $1 }')
        [[ ! $usage =~ CAPTURE|FILE|\ A\ B ]] || _virt_trace_files
    fi
}

complete -F _virt_trace virt-trace
