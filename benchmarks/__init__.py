"""AxiomRL's measurements. Run each from the repository's root.

speed/        steps a second on CPUs, beside other trainers    python -m benchmarks.speed
scores/       what the shipped presets learn                   python -m benchmarks.scores.NAME
reliability/  whether a run survives kills and leaks nothing   python -m benchmarks.reliability.survival
cluster/      what sampling on Ray costs                       python -m benchmarks.cluster
gpu/          whether everything works on a GPU, and how fast  make gpu

peers/ holds the scripts that drive other trainers, and results/ what was recorded.
`python -m benchmarks.report` turns the results into the manual's tables and pictures.
"""
