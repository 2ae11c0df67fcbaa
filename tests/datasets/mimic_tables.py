"""Tiny invented tables in MIMIC's schemas. Times are given as hours since ICU admission."""

import pandas as pd

ADMITTED = pd.Timestamp("2150-06-01")
VENTILATION, EXTUBATION, SPO2, PROPOFOL = 225792, 227194, 220277, 222168


def at(hours):
    return None if hours is None else ADMITTED + pd.Timedelta(minutes=round(hours * 60))


class Mimic:
    def __init__(self, version=3):
        self.version, self.stay = version, None
        self.key = "icustay_id" if version == 3 else "stay_id"
        timed = [self.key, "itemid", "starttime", "endtime", "statusdescription"]
        charted = [self.key, "itemid", "charttime"]
        third = version == 3
        self.columns = {
            "icustays": [self.key, "subject_id", "hadm_id", "intime", "outtime"],
            "patients": ["subject_id", "gender"]
            + (["dob"] if third else ["anchor_age", "anchor_year"]),
            "admissions": ["hadm_id", "deathtime"],
            "chartevents": [*charted, "value", "valuenum"] + ["error"] * third,
            "procedureevents": timed,
            "inputevents": [*timed, "amount"] + ["cancelreason"] * third,
        }
        if third:
            self.columns["inputevents_cv"] = [*charted, "amount", "rate", "stopped"]
        self.rows = {name: [] for name in self.columns}

    def add(self, table, **row):
        self.rows[table].append({self.key: self.stay} | row)
        return self

    def admit(self, *, out=24, death=None, age=60, patient=None, charted=True):
        """Begin a stay, numbered from 1, to which the calls that follow add events."""
        self.stay = len(self.rows["icustays"]) + 1
        ids = {"subject_id": patient or 100 + self.stay, "hadm_id": 200 + self.stay}
        self.add("icustays", **ids, intime=at(0), outtime=at(out))
        self.add("admissions", **ids, deathtime=at(death))
        if patient is None:
            born = ADMITTED.replace(year=2150 - age)
            self.add("patients", **ids, gender="M", dob=born, anchor_age=age - 3, anchor_year=2147)
        return self.chart(SPO2, -1, 97) if charted else self

    def chart(self, item, hours, value, **more):
        number = None if isinstance(value, str) else value
        row = {"itemid": item, "charttime": at(hours), "value": str(value), "valuenum": number}
        return self.add("chartevents", **row, **more)

    def order(self, item, start, end, status="FinishedRunning", **more):
        table = "procedureevents" if item in (VENTILATION, EXTUBATION) else "inputevents"
        times = {"starttime": at(start), "endtime": at(end)}
        return self.add(table, itemid=item, **times, statusdescription=status, **more)

    def ventilate(self, *courses):
        for start, end in courses:
            self.order(VENTILATION, start, end)
        return self

    def modes(self, *hours):
        for hour in hours:
            self.chart(720, hour, "Assist Control")
        return self

    def drip(self, hours, **row):
        return self.add("inputevents_cv", itemid=30131, charttime=at(hours), **row)

    def write(self, folder, suffix=".csv", case=str.lower):
        for name, columns in self.columns.items():
            table = pd.DataFrame(self.rows[name], columns=columns).rename(columns=case)
            parent = folder
            if self.version == 4:
                parent = folder / ("hosp" if name in ("patients", "admissions") else "icu")
            elif name in ("procedureevents", "inputevents"):
                name += "_mv"
            parent.mkdir(parents=True, exist_ok=True)
            path = parent / case(name + suffix)
            if suffix == ".parquet":
                table.to_parquet(path)
            else:
                table.to_csv(path, index=False)
        return folder
