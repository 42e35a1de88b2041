"""Demonstrations in CSV, as people save it."""

import pytest

from sb3_ext.demos import DemonstrationError, load_demonstrations

CLEAN = "episode,obs_0,obs_1,action\n1,0.5,-1.25,0\n1,1.5,2,1\n2,3,0.125,1\n"
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "log.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return load_demonstrations(tmp_path / "log.csv")

    return read


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'episode,obs_0,obs_1,action\n1,"0,5","-1,25",0\n1,"1,5",2,1\n2,3,"0,125",1\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows": CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "a title": "Observations and actions, März,,,\n\n".encode("cp1252") + CLEAN.encode(),
    "a title like a header": "Log of obs_0 and action\nby the rig\n" + CLEAN,
    "group names": "Episode,Observations,,Action\n" + CLEAN,
    "comments": "\n".join([HEADER, "# 1,9,9,0", *ROWS, "#end"]),
    "labels with #": "\n#".join([HEADER, *ROWS]),
    "a column like an action's": "\n".join([f"{HEADER},actionable", *(f"{row},1" for row in ROWS)]),
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "capitals and spaces": "\n".join(["Episode, OBS 0, Obs[1] , Action", *ROWS]),
    "another order": "action,obs_1,note,episode,obs_0\n0,-1.25,ok,1,0.5\n1,2,,1,1.5\n1,0.125,x,2,3\n",
    "pandas' index": "\n".join([f",{HEADER}", *(f"{i},{row}" for i, row in enumerate(ROWS))]),
    "NumPy's savetxt": "# " + CLEAN.replace(",", " "),
    "joined logs": "\n".join([HEADER, *ROWS[:2], HEADER, ROWS[2]]),
    "a typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "mingled episodes": "episode,step,obs_0,obs_1,action\n1,0,0.5,-1.25,0\n2,0,3,0.125,1\n1,1,1.5,2,1\n",
}


@pytest.mark.parametrize("name", SAVED)
def test_it_reads_as_the_clean_one(name, read):
    demos = read(SAVED[name])
    assert demos.observations.tolist() == [[0.5, -1.25], [1.5, 2], [3, 0.125]]
    assert (demos.actions.tolist(), demos.lengths.tolist()) == ([[0], [1], [1]], [2, 1])


def test_columns_go_by_their_numbers_not_their_letters(read):
    order = sorted(range(12), key=str)
    text = f"episode,{','.join(f'obs_{i}' for i in order)},action\n0,{','.join(map(str, order))},1"
    assert read(text).observations.tolist() == [list(range(12))]


@pytest.mark.parametrize("ending", ["TRUE\na,2,,,", "0\na,2,,,1"])
def test_the_optional_columns_and_a_last_observation(ending, read):
    demos = read(f"episode,obs_0,action,reward,terminated\na,1,0,2,{ending}\nb,3,1,5,false\nb,4,,,\n")
    assert (demos.returns.tolist(), demos.terminated.tolist()) == ([2, 5], [True, False])
    assert demos.final_observations.tolist() == [[2], [4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "empty"),
        ("just some text", "A table needs a row of names"),
        (CLEAN.replace("episode", "run"), "no column episode"),
        (CLEAN.replace("obs_1", "obs_2"), "obs_1 is missing"),
        (CLEAN.replace("obs_1", "OBS_0"), "the same name"),
        (CLEAN.replace(".", ","), ":2: the row has 6 cells.*decimal commas"),
        ("episode;obs_0;action\n1;1,250;0", "decimal mark or separate thousands"),
        ("episode;obs_0;action\n1;1,5;0\n1;1.250;0", "both 1,5 on line 2 and 1.250 on line 3"),
        (CLEAN.replace("1.5", "n/a"), ":3: episode 1, step 1: obs_0 is 'n/a'"),
        (CLEAN.replace("1.5", "NaN"), "episode 1, step 1: the observation at index .0. is nan"),
        (CLEAN[:-9], ":4: episode 2, step 0: obs_1 is empty or cut off"),
        ("obs_0,action,episode\n0.1,1,0\n#N/A,1,0", "step 1: obs_0 is '#N/A'"),
        (CLEAN + "#2,0,0,0", "may begin a comment or a label"),
        (CLEAN + "1,0,0,0", "episode 1 comes again"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(text, message, read):
    with pytest.raises(DemonstrationError, match=message):
        read(text)
