# @package _global_
# Two values of one setting for each method that trains from scratch: its default, and another.
hydra:
  sweeper:
    params:
      trial: 0,1
      strategy: >-
        none, adversarial, balanced, cifp, db_vae, debface, descon, fscl, gabn, gac, group_margin,
        inv_reg, mbn, mixfairface, pct, reweight, rl_rbn, synthetic_pretraining, tcp

trainer: {max_epochs: 8}
holdout: {val: 0.2, feedback: 0.1}

trial: 0
strategy:
  adversarial: {strength: "${pick:${trial}, 1, 0.3}"}
  balanced: {strength: "${pick:${trial}, 1, 0.5}"}
  cifp: {strength: "${pick:${trial}, 1, 0.5}"}
  db_vae: {strength: "${pick:${trial}, 1, 0.5}"}
  debface: {strength: "${pick:${trial}, 1, 0.3}"}
  descon: {strength: "${pick:${trial}, 1, 0.3}"}
  fscl: {strength: "${pick:${trial}, 1, 0.3}"}
  gabn: {strength: "${pick:${trial}, 1, 0.3}"}
  gac: {strength: "${pick:${trial}, 0.01, 0.003}"}
  group_margin: {strength: "${pick:${trial}, 1, 0.5}"}
  inv_reg: {strength: "${pick:${trial}, 1, 0.3}"}
  mbn: {every: "${pick:${trial}, 300, 100}"}
  mixfairface: {strength: "${pick:${trial}, 1, 0.5}"}
  pct: {strength: "${pick:${trial}, 1, 0.3}"}
  reweight: {strength: "${pick:${trial}, 1, 0.5}"}
  rl_rbn: {margin_step: "${pick:${trial}, 0.1, 0.05}"}
  synthetic_pretraining: {epochs: "${pick:${trial}, 5, 2}"}
  tcp: {strength: "${pick:${trial}, 1, 0.5}"}
