runs: ??? # a folder of runs, searched to any depth, or a list of such folders
out: null # by default, a folder under comparisons/ that is named after the result
baseline: null # a method's label; null is the one with no strategy and no calibrator
set: null # a benchmark, or val; null is each benchmark, or else val
attribute: null # null is each one that was audited
fmr: null # one of the runs' targets; null is each one that they share
disparity: fmr_ratio # what the Pareto front sets against accuracy, such as garbe or accuracy_std
