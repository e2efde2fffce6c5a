# shellcheck shell=bash
_runtier() {
    local current=${COMP_WORDS[COMP_CWORD]} verb='' operands=0 awaited='' word i flags actions takes_files
    for ((i = 1; i <= COMP_CWORD; i++)); do
        # Each flag is FLAG=KIND, where the kind of its value is file, directory, text, or empty for none.
        case $verb in
@CASES@
        esac
        word=${COMP_WORDS[i]}
        if ((i == COMP_CWORD)) || [[ $word == = ]]; then
            continue
        elif [[ $awaited ]]; then
            awaited=''
        elif [[ $word == -* ]]; then
            [[ " $flags " =~ \ "$word"=([a-z]*)\  ]] && awaited=${BASH_REMATCH[1]}
        elif [[ $verb ]]; then
            ((++operands))
        else
            verb=$word
        fi
    done

    [[ $current == = ]] && current=''
    COMPREPLY=()
    if [[ -z $awaited && $current == -* ]]; then
        for word in $flags; do
            [[ $word == "$current"* ]] && COMPREPLY+=("${word%=*}")
        done
    elif [[ -z $awaited && $actions ]] && ((operands == 0)); then
        mapfile -t COMPREPLY < <(compgen -W "$actions" -- "$current")
    elif [[ $awaited == directory ]]; then
        mapfile -t COMPREPLY < <(compgen -d -- "$current")
    elif [[ $awaited == file || (-z $awaited && $takes_files) ]]; then
        mapfile -t COMPREPLY < <(compgen -f -- "$current")
    fi
    return 0
}

complete -o filenames -F _runtier runtier
