@python "%~dp0..\benchmarks\peers\launch.py" %*
