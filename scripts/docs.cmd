@python "%~dp0tasks.py" docs %*
