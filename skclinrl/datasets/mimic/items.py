"""MIMIC's item ids. Those above 220000 are MetaVision's, which MIMIC-IV shares."""

from typing import NamedTuple


class Feature(NamedTuple):
    """The items that chart a feature, and the values that it can take."""

    items: tuple[int, ...]
    low: float
    high: float


FEATURES = {
    "arterial_ph": Feature((780, 1126, 223830), 6.3, 8.0),
    "fio2": Feature((190, 223835), 20, 100),  # percent
    "o2_flow": Feature((470, 223834), 0, 70),  # L/min
    "peep_set": Feature((506, 220339), 0, 40),  # cmH2O, like the other airway pressures
    "plateau_pressure": Feature((543, 224696), 1, 80),
    "mean_airway_pressure": Feature((444, 224697), 1, 60),
    "paco2": Feature((778, 220235), 5, 200),  # mmHg, like the blood pressures
    "sbp": Feature((51, 455, 220050, 220179, 225309), 20, 300),
    "dbp": Feature((8368, 8441, 220051, 220180, 225310), 5, 200),
    "peak_insp_pressure": Feature((535, 224695), 1, 100),
    "mbp": Feature((52, 456, 220052, 220181, 225312), 10, 250),
    "spont_rr": Feature((614, 224422, 224689), 0, 80),  # breaths a minute
    "rr": Feature((615, 618, 220210, 224690), 1, 80),
    "tidal_volume": Feature((682, 683, 684, 224684, 224685, 224686), 20, 2500),  # mL
    "spo2": Feature((646, 220277), 20, 100),  # percent
    "weight": Feature((762, 763, 224639, 226512, 226531), 20, 400),  # kg
}
WEIGHT_IN_POUNDS = 226531

#: Seven drugs make six decisions: the two opioids given mostly as pushes share one.
SEDATIVES = {
    "propofol": (30131, 222168, 227210),
    "fentanyl": (30118, 30149, 30150, 30308, 43387, 221744, 225942, 225972),
    "midazolam": (30124, 41516, 45476, 45520, 221668),
    "dexmedetomidine": (30167, 41962, 42062, 42407, 43136, 46301, 46492, 225150, 229420),
    "lorazepam": (30141, 221385),
    "morphine_or_hydromorphone": (30126, 30153, 30163, 221833, 225154),
}

INVASIVE_VENTILATION = 225792
EXTUBATIONS = (225468, 225477, 227194)

CAREVUE_MODE = 720
CAREVUE_EVENT = 640
METAVISION_MODES = (223849, 229314)
IDLE_MODES = ("standby", "niv", "niv-st")
OXYGEN_DEVICES = (467, 226732)
#: Devices that need a free face. Aerosols are absent, since they also go on a tube or a trach.
FACE_DEVICES = (
    "bipap mask",
    "cpap mask",
    "face tent",
    "hi flow neb",
    "high flow nasal cannula",
    "high flow neb",
    "medium conc mask",
    "nasal cannula",
    "non-rebreather",
    "venti mask",
)
