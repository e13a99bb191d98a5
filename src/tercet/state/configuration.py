"""What this run of a server was started with, as a digest."""

import fnmatch
import hashlib
import os
import re
import sys

# Shells, terminals, service managers and hosts set these anew each time. They configure no server.
# A name that is missing here costs a refusal after a restart, and never a second run of a call.
INCIDENTAL = """
    _ SHLVL PWD OLDPWD LINES COLUMNS COLORTERM GPG_TTY SECURITYSESSIONID XPC_SERVICE_NAME
    TERM TERM_SESSION_ID TERM_PROGRAM* ITERM_* KITTY_* KONSOLE_* GNOME_TERMINAL_* ALACRITTY_*
    WT_SESSION WT_PROFILE_ID WSL_INTEROP TMUX TMUX_PANE STY WINDOW WINDOWID VSCODE_*
    DISPLAY WAYLAND_DISPLAY XAUTHORITY XDG_SESSION_* DBUS_SESSION_BUS_ADDRESS SESSION_MANAGER
    SSH_AUTH_SOCK SSH_CLIENT SSH_CONNECTION SSH_TTY
    INVOCATION_ID JOURNAL_STREAM MANAGERPID
    PATH VIRTUAL_ENV* CONDA_* UV UV_* HOSTNAME TMPDIR *_PID
    STARSHIP_* ATUIN_* P9K_* _P9K_* FNM_MULTISHELL_PATH DIRENV_* WEZTERM_* GHOSTTY_* ZELLIJ*
    CLAUDE_CODE_SSE_PORT CLAUDE_CODE_SESSION_ID PYTEST_CURRENT_TEST TERCET_SECRET
"""


def this_configuration() -> bytes:
    """Covers the environment, the arguments, and the working folder, where a `.env` is found."""
    incidental = re.compile("|".join(map(fnmatch.translate, INCIDENTAL.split())))
    variables = sorted(pair for pair in os.environ.items() if not incidental.match(pair[0]))
    try:
        folder = os.getcwd()
    except OSError:  # it was deleted
        folder = ""
    described = ascii((variables, sys.argv[1:], folder))
    return hashlib.blake2b(described.encode(), digest_size=8).digest()
