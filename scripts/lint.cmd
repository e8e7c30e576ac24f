@python "%~dp0tasks.py" lint %*
