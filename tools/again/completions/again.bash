# shellcheck shell=bash
# Completion of again for bash.

_again() {
    local switches='--no-stdin --quiet --dry-run --help --version'
    local valued='--attempts --delay --max-delay --backoff --factor --jitter --policy --budget
        --budget-policy --rate --stagger --seed --timeout --deadline --signal --kill-after
        --retry-on --retry-if --stop-on --stop-if --success --retry-after --max-retry-after
        --stdin --stdout --output --max-spool --report --command --between --successes
        --reset-after --stall --fail-if --until --key --label'
    local word=${COMP_WORDS[COMP_CWORD]} option='' at=1 choices

    # Find the option that this word belongs to, or else where the command begins.
    while ((at < COMP_CWORD)); do
        option=${COMP_WORDS[at]}
        [[ $option == -* ]] || break
        ((at++))
        [[ $option != -- ]] || break
        if [[ $option == -[acdbjpTsko] || " $valued " == *[[:space:]]"$option"[[:space:]]* ]]; then
            # Bash splits words at each '=', as in --policy=attempts=3.
            [[ ${COMP_WORDS[at]} != = ]] || ((at++))
            ((at++))
            while [[ ${COMP_WORDS[at]-} == = ]]; do ((at += 2)); done
        fi
    done

    if ((at > COMP_CWORD)); then
        [[ $word != = ]] || word=
        case $option in
        -b | --backoff) choices=(-W 'exponential fixed linear') ;;
        -j | --jitter) choices=(-W 'full equal decorrelated none') ;;
        -s | --signal) choices=(-W 'TERM INT HUP QUIT KILL USR1 USR2') ;;
        --stdin) choices=(-W 'auto inherit null') ;;
        --stdout) choices=(-W 'auto hold stream') ;;
        -o | --output | --report) choices=(-f) ;;
        *) choices=(-W '') ;;
        esac
    elif ((at == COMP_CWORD)) && [[ $word == -* ]]; then
        choices=(-W "$switches $valued")
    elif declare -F _command_offset >/dev/null; then
        _command_offset "$at"
        return
    elif ((at == COMP_CWORD)); then
        choices=(-c)
    else
        choices=(-f)
    fi
    mapfile -t COMPREPLY < <(compgen "${choices[@]}" -- "$word")
}

complete -F _again again
