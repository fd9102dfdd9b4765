# @package _global_
# The methods of docs/study.md, at the values and with the calibrator chosen on held-out people.
defaults:
  - override /calibrator: faircal

hydra:
  sweeper:
    params:
      strategy: >-
        none, recommended, adversarial, balanced, cifp, db_vae, debface, descon, fscl, gabn, gac,
        group_margin, inv_reg, mbn, mixfairface, pct, reweight, rl_rbn, synthetic_pretraining, tcp,
        [balanced,adversarial], [balanced,cifp], [fscl,recommended], [balanced,recommended]

holdout: {val: 0.05, feedback: 0.1}

# The others keep their defaults.
strategy:
  cifp: {strength: 0.5}
  db_vae: {strength: 0.5}
  debface: {strength: 0.3}
  descon: {strength: 0.3}
  inv_reg: {strength: 0.3}
  mbn: {every: 100}
  mixfairface: {strength: 0.5}
  rl_rbn: {margin_step: 0.05}
  synthetic_pretraining: {epochs: 2}
