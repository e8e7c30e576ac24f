@python "%~dp0tasks.py" run %*
