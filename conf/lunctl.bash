# shellcheck shell=bash
# Completion for lunctl. It learns commands and options from the help, and names from lund.

# _lunctl_names PLACEHOLDER
_lunctl_names() {
    local list
    case $1 in
    POOL) list=pool ;;
    POOL/VOLUME | POOL\[/VOLUME\]) list=volume ;;
    POOL/VOLUME@NAME*) list=snapshot ;;
    HOST) list=host ;;
    *) return ;;
    esac
    timeout 2 lunctl "$list" list 2>/dev/null | awk 'NR > 1 && NF { print $1 }'
}

_lunctl() {
    local current=${COMP_WORDS[COMP_CWORD]} word command='' commands choices operands=() usage
    commands=$(lunctl --help | sed -En '/^Commands/,/^$/ s/^  ([a-z-]+( [a-z]+)?)  .*/\1/p')
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word == -* ]]; then
            continue
        elif grep -qxF -- "$command" <<<"$commands"; then
            operands+=("$word")
        else
            command+=${command:+ }$word
        fi
    done

    if ! grep -qxF -- "$command" <<<"$commands"; then
        choices=$(awk -v noun="$command" 'noun == "" { print $1 } $1 == noun { print $2 }' <<<"$commands")
    elif [[ ${COMP_WORDS[COMP_CWORD - 1]} == --domain ]]; then
        choices=$(
            echo default
            timeout 2 lunctl --json drive list 2>/dev/null | grep -o '"domain": *"[^"/]*"' | cut -d '"' -f 4
        )
    elif [[ $current == -* ]]; then
        # shellcheck disable=SC2086 # A command has one word or two.
        choices=$(lunctl $command --help | sed -En 's/^  (--[a-z-]+).*/\1/p')
    else
        # shellcheck disable=SC2086
        read -ra usage < <(lunctl $command --help | sed -n "1 s/^Usage: lunctl $command //p")
        word=${usage[${#operands[@]}]-}
        [[ $word != \[*\] ]] || word=${word:1:-1}
        choices=$(_lunctl_names "$word")
    fi
    mapfile -t COMPREPLY < <(awk -v start="$current" '(start == "" || index($0, start) == 1) && $0 != "" && !seen[$0]++' <<<"$choices")
}

complete -o default -F _lunctl lunctl
