# zsh. See session.sh.
unsetopt bang_hist correct correct_all; setopt interactive_comments rm_star_silent; unset HISTFILE

__aptl_heal() {
  case ${functions[builtin]+shadowed} in shadowed) dis_functions[builtin]=: ;; esac
  \builtin enable eval kill printf read return set trap unset :
}

__aptl_tame() {
  \builtin unsetopt zle bang_hist prompt_sp prompt_cr notify check_jobs
  \builtin unset precmd_functions preexec_functions PS1 RPS1 RPS2 TMOUT MAILCHECK
  \builtin unfunction precmd preexec || \builtin :
  PS1= PS2=
}

__aptl_read() { \builtin read -r __aptl_line; }

# L: zsh reports a syntax error before it runs any of a text, so before B.
__aptl_arm() { __aptl_say L; }

__aptl_prompt() { PS1=$'\036%{%}'$__aptl_token$'P\037\n'; }
