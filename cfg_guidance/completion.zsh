_cfg() {
    setopt localoptions nullglob
    local key="${PREFIX%%=*}" before="${words[CURRENT-1]}"
    local -a choices
    if [[ $CURRENT -eq 2 || $before == help ]]; then
        compadd -- ${(f)"$(_cfg_words '')"}
    elif [[ $before == --cfg ]]; then
        compadd job
    elif [[ $before == --config-dir ]] || compset -P '--config-dir='; then
        _files -/
    elif ! compset -P 1 '*='; then
        choices=(${(f)"$(_cfg_words "${words[2]}")"})
        compadd -S '' -- ${(M)choices:#*=}
        compadd -- ${choices:#*=}
    elif [[ $(_cfg_source "$key") == path ]]; then
        _files
    else
        compset -P '*,'
        compadd -- ${(f)"$(_cfg_choices "$key" "${(@Q)words}")"}
    fi
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _cfg cfg
