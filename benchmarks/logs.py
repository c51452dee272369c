"""Models fitted to public logs, beside linear ARX models fitted to the same rows.

python benchmarks/logs.py DATA_FOLDER [pendulum tanks imitation] [--seeds 0 1 2] [--minutes 2]
"""
