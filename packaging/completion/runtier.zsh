#compdef runtier

local context state state_descr line
local -A opt_args
local -a verbs=(
@VERBS@
)

_arguments @FLAGS@ ':verb:{_describe verb verbs}' '*::argument:->arguments' && return
[[ $state == arguments ]] || return

case $words[1] in
@CASES@
esac
