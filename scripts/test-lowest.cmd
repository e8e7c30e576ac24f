@python "%~dp0tasks.py" test-lowest %*
