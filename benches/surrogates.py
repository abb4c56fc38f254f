"""Five standard test functions for surrogate models, in their own physical units.

They are those of Surjanovic and Bingham's Virtual Library of Simulation Experiments.
"""

import numpy as np


def borehole(r_w, r, T_u, H_u, T_l, H_l, L, K_w):
    log_ratio = np.log(r / r_w)
    resistance = 1 + 2 * L * T_u / (log_ratio * r_w**2 * K_w) + T_u / T_l
    return 2 * np.pi * T_u * (H_u - H_l) / (log_ratio * resistance)


def circuit(R_b1, R_b2, R_f, R_c1, R_c2, beta):
    base, gain = 12 * R_b2 / (R_b1 + R_b2), beta * (R_c2 + 9)
    return ((base + 0.74) * gain + 11.35 * R_f + 0.74 * R_f * gain / R_c1) / (gain + R_f)


def piston(M, S, V_0, k, P_0, T_a, T_0):
    force, energy = P_0 * S + 19.62 * M - k * V_0 / S, P_0 * V_0 * T_a / T_0
    volume = S / (2 * k) * (np.sqrt(force**2 + 4 * k * energy) - force)
    return 2 * np.pi * np.sqrt(M / (k + S**2 * energy / volume**2))


def wing_weight(S_w, W_fw, A, sweep, q, taper, t_c, N_z, W_dg, W_p):
    cosine = np.cos(np.radians(sweep))
    shape = (A / cosine**2) ** 0.6 * taper**0.04 * (100 * t_c / cosine) ** -0.3
    return 0.036 * S_w**0.758 * W_fw**0.0035 * shape * q**0.006 * (N_z * W_dg) ** 0.49 + S_w * W_p


def robot_arm(*angles_and_lengths):
    angles, lengths = np.cumsum(angles_and_lengths[:4], axis=0), angles_and_lengths[4:]
    return np.abs(np.sum(lengths * np.exp(1j * angles), axis=0))


FUNCTIONS = {  # each with its inputs' lower and upper bounds
    "borehole": (
        borehole,
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
    "OTL circuit": (circuit, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]),
    "piston": (
        piston,
        [30, 0.005, 0.002, 1000, 90000, 290, 340],
        [60, 0.02, 0.01, 5000, 110000, 296, 360],
    ),
    "wing weight": (
        wing_weight,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "robot arm": (robot_arm, [0] * 8, [2 * np.pi] * 4 + [1] * 4),
}


def draw(name, n_rows):
    function, low, high = FUNCTIONS[name]
    X = np.random.default_rng(0).uniform(low, high, (n_rows, len(low)))
    return X, function(*X.T)
