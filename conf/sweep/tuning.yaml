# @package _global_
# Three values of one setting for each method, its default first, judged on held-out people.
hydra:
  sweeper:
    params:
      trial: 0,1,2
      strategy: >-
        none, adversarial, balanced, cifp, cohort, db_vae, debface, decomposition, deft, descon,
        feature_transfer, fine_tune, fscl, gabn, gac, group_margin, inv_reg, matcher_selection,
        mbn, mixfairface, pct, reweight, rl_rbn, score_calibration, sensitive_loss,
        synthetic_pretraining, tcp

damv: null
fmr: [1e-2]
holdout: {val: 0.2, feedback: 0.1}

trial: 0
strategy:
  adversarial: {strength: "${pick:${trial}, 1, 0.3, 3}"}
  balanced: {strength: "${pick:${trial}, 1, 0.5, 1.5}"}
  cifp: {strength: "${pick:${trial}, 1, 0.5, 2}"}
  cohort: {learning_rate_factor: "${pick:${trial}, 0.02, 0.06, 0.2}"}
  db_vae: {strength: "${pick:${trial}, 1, 0.5, 2}"}
  debface: {strength: "${pick:${trial}, 1, 0.3, 3}"}
  decomposition: {learning_rate: "${pick:${trial}, 1e-3, 3e-4, 3e-3}"}
  deft: {learning_rate: "${pick:${trial}, 1e-3, 3e-4, 3e-3}"}
  descon: {strength: "${pick:${trial}, 1, 0.3, 3}"}
  feature_transfer: {learning_rate_factor: "${pick:${trial}, 0.02, 0.06, 0.2}"}
  fine_tune: {learning_rate_factor: "${pick:${trial}, 0.02, 0.06, 0.2}"}
  fscl: {strength: "${pick:${trial}, 1, 0.3, 3}"}
  gabn: {strength: "${pick:${trial}, 1, 0.3, 3}"}
  gac: {strength: "${pick:${trial}, 0.01, 0.003, 0.03}"}
  group_margin: {strength: "${pick:${trial}, 1, 0.5, 2}"}
  inv_reg: {strength: "${pick:${trial}, 1, 0.3, 3}"}
  matcher_selection: {learning_rate_factor: "${pick:${trial}, 0.02, 0.06, 0.2}"}
  mbn: {every: "${pick:${trial}, 300, 100, 30}"}
  mixfairface: {strength: "${pick:${trial}, 1, 0.5, 2}"}
  pct: {strength: "${pick:${trial}, 1, 0.3, 3}"}
  reweight: {strength: "${pick:${trial}, 1, 0.5, 1.5}"}
  rl_rbn: {margin_step: "${pick:${trial}, 0.1, 0.05, 0.2}"}
  score_calibration: {learning_rate_factor: "${pick:${trial}, 0.02, 0.06, 0.2}"}
  sensitive_loss: {learning_rate: "${pick:${trial}, 1e-3, 3e-4, 3e-3}"}
  synthetic_pretraining: {epochs: "${pick:${trial}, 5, 2, 10}"}
  tcp: {strength: "${pick:${trial}, 1, 0.5, 2}"}
