//! What torchrun, mpirun and srun tell a process of its rank.

use super::Builder;
use super::meeting::{Meeting, Point};
use crate::error::{Error, ErrorKind, Result};

pub(super) const RENDEZVOUS: &str = "CUTASK_RENDEZVOUS";

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The names of its variables.
struct Launcher {
    rank: &'static str,
    size: &'static str,
    local_rank: &'static str,
    /// How many ranks this machine has.
    local_size: Option<&'static str>,
    /// The first rank's machine, or a list that begins with it.
    first_host: Option<&'static str>,
    /// Together they tell a job from others.
    job: &'static [&'static str],
}

/// torchrun can run under either of the others, and mpirun under Slurm. So the first that is there counts.
const LAUNCHERS: [Launcher; 4] = [
    Launcher {
        rank: "RANK",
        size: "WORLD_SIZE",
        local_rank: "LOCAL_RANK",
        local_size: Some("LOCAL_WORLD_SIZE"),
        first_host: Some("MASTER_ADDR"),
        job: &["MASTER_PORT"],
    },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        local_rank: "OMPI_COMM_WORLD_LOCAL_RANK",
        local_size: Some("OMPI_COMM_WORLD_LOCAL_SIZE"),
        first_host: None,
        job: &["PMIX_NAMESPACE"],
    },
    // srun can set MPICH's first two, and MPICH's own launcher runs in a step of Slurm. Only it sets the local rank.
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        local_rank: "MPI_LOCALRANKID",
        local_size: Some("MPI_LOCALNRANKS"),
        first_host: None,
        job: &[],
    },
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        local_rank: "SLURM_LOCALID",
        local_size: None,
        first_host: Some("SLURM_STEP_NODELIST"),
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

pub(super) fn read(all: Variables<'_>) -> Result<Builder> {
    let get = &|name: &str| all(name).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
    let [torch, open_mpi, mpich, slurm] = &LAUNCHERS;
    let has = |it: &Launcher| get(it.rank).or_else(|| get(it.size)).is_some();
    // A batch script has Slurm's rank too, but no step.
    let present = [has(torch), has(open_mpi), get(mpich.local_rank).is_some(), get(slurm.size).is_some()];
    let mut found = LAUNCHERS.iter().zip(present).filter_map(|(it, is_there)| is_there.then_some(it));
    let launcher = found.next().ok_or_else(|| {
        let message = "no launcher has started this process; use torchrun, mpirun or srun, or set RANK=0 and WORLD_SIZE=1";
        Error::new(ErrorKind::Unavailable, message)
    })?;
    let (rank, size) = launcher.rank_and_size(get)?;
    if launcher.rank == torch.rank && get("TORCHELASTIC_RUN_ID").is_none() {
        check_copied((rank, size), found.next(), get)?;
    }
    let (local_rank, local_size) =
        (number(get, launcher.local_rank)?, launcher.local_size.map_or(Ok(None), |name| number(get, name))?);
    let local_name = launcher.local_size.unwrap_or_default();
    below(local_size.map(|it| (local_name, it)), size + 1, || format!("{} is only {size}", launcher.size))?;
    let (name, ranks) = local_size.map_or((launcher.size, size), |it| (local_name, it));
    below(local_rank.map(|it| (launcher.local_rank, it)), ranks, || format!("{name} is {ranks}"))?;

    let meeting = match get(RENDEZVOUS) {
        Some(point) => Meeting::At(Point::parse(&point)?),
        None if size == 1 || get("NCCL_COMM_ID").is_some() => Meeting::ByNccl,
        None => Meeting::At(launcher.point(get, local_size == Some(size))?),
    };
    let mut builder = Builder::new(meeting, rank, size);
    builder.local_rank = local_rank;
    Ok(builder)
}

impl Launcher {
    fn rank_and_size(&self, get: Variables<'_>) -> Result<(usize, usize)> {
        let required = |name, other| {
            number(get, name)?
                .ok_or_else(|| Error::invalid(format!("{name} is not set; set it along with {other}")))
        };
        let (rank, size) = (required(self.rank, self.size)?, required(self.size, self.rank)?);
        below(Some((self.rank, rank)), size, || format!("{} is {size}", self.size)).map(|()| (rank, size))
    }

    fn point(&self, get: Variables<'_>, is_one_machine: bool) -> Result<Point> {
        let missing = |what: String| {
            Error::invalid(format!(
                "{what}; set {RENDEZVOUS} to a host:port of the first rank's machine, on every rank"
            ))
        };
        let required = |name: &str| get(name).ok_or_else(|| missing(format!("{name} is not set")));
        let host = match self.first_host {
            _ if self.job.is_empty() => return Err(missing("this mpirun names no meeting point".into())),
            _ if is_one_machine => "127.0.0.1".into(),
            Some(name) => first_host(&required(name)?),
            None => return Err(missing("mpirun names no meeting point across machines".into())),
        };
        let job = self.job.iter().map(|name| required(name)).collect::<Result<Vec<_>>>()?;
        Ok(Point::of_job(host, &job.join(" "), get("MASTER_PORT").and_then(|it| it.parse().ok())))
    }
}

/// Without torchrun, its variables have been copied from another launcher's, or are left over.
fn check_copied(ours: (usize, usize), other: Option<&Launcher>, get: Variables<'_>) -> Result<()> {
    let Some(other) = other else { return Ok(()) };
    let (rank, size) = other.rank_and_size(get)?;
    // A launcher that starts one process leaves the ranks to that.
    if (rank, size) == ours || size == 1 {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "RANK and WORLD_SIZE say {} of {}, but {} and {} say {rank} of {size}; unset one pair",
        ours.0, ours.1, other.rank, other.size
    )))
}

fn number(get: Variables<'_>, name: &str) -> Result<Option<usize>> {
    let parse = |text: String| {
        let bad = |_| Error::invalid(format!("{name} is {text:?}; set it to a whole number from 0 up"));
        text.parse::<u32>().map(|it| it as usize).map_err(bad)
    };
    get(name).map(parse).transpose()
}

fn below(variable: Option<(&str, usize)>, limit: usize, why: impl FnOnce() -> String) -> Result<()> {
    match variable.filter(|&(_, value)| value >= limit) {
        Some((name, value)) => {
            Err(Error::invalid(format!("{name} is {value}, but {}; correct one of them", why())))
        }
        None => Ok(()),
    }
}

/// The first of a list like Slurm's `rack[1-2]gpu[07,09-12],login`.
fn first_host(list: &str) -> String {
    if list.contains(':') {
        return list.trim_matches(['[', ']']).into();
    }
    let mut host = String::new();
    for (at, part) in list.split(['[', ']']).enumerate() {
        let is_range = at % 2 == 1;
        host.extend(part.split(|it| it == ',' || (is_range && it == '-')).next());
        if !is_range && part.contains(',') {
            break;
        }
    }
    host
}

#[cfg(test)]
mod tests {
    use super::*;

    const TORCH: &str =
        "RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 MASTER_ADDR=head MASTER_PORT=29500";
    const MPI: &str =
        "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_RANK=1 PMIX_NAMESPACE=77";
    const SLURM: &str = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_STEP_NODELIST=gpu[07-08] SLURM_JOB_ID=9 SLURM_STEP_ID=0";

    /// A later setting of a variable wins.
    fn with(settings: &[&str]) -> Result<Builder> {
        let pairs = || settings.iter().flat_map(|it| it.split(' ')).filter_map(|it| it.split_once('='));
        read(&|name| pairs().rfind(|(it, _)| *it == name).map(|(_, value)| value.into()))
    }

    fn point(builder: &Builder) -> String {
        if let Meeting::At(point) = &builder.meeting { point.to_string() } else { "NCCL".into() }
    }

    #[test]
    fn each_launcher_gives_a_rank_and_a_meeting_point() {
        for (settings, expected, host) in [
            (&[TORCH][..], (3, 4, Some(1)), "head:"),
            (&[TORCH, "LOCAL_WORLD_SIZE=4"], (3, 4, Some(1)), "127.0.0.1:"),
            (&[TORCH, "MASTER_ADDR=::1"], (3, 4, Some(1)), "[::1]:"),
            (&[TORCH, SLURM, "TORCHELASTIC_RUN_ID=none"], (3, 4, Some(1)), "head:"),
            (&[TORCH, "NCCL_COMM_ID=head:1"], (3, 4, Some(1)), "NCCL"),
            (&[MPI, SLURM, "OMPI_COMM_WORLD_LOCAL_SIZE=2"], (1, 2, Some(1)), "127.0.0.1:"),
            (&[MPI, "CUTASK_RENDEZVOUS=a.example:7000"], (1, 2, Some(1)), "a.example:7000"),
            (
                &["PMI_RANK=1 PMI_SIZE=3 MPI_LOCALRANKID=0 CUTASK_RENDEZVOUS=[::1]:70"],
                (1, 3, Some(0)),
                "[::1]:70",
            ),
            (&[SLURM, "PMI_RANK=5 PMI_SIZE=8"], (5, 8, Some(1)), "gpu07:"),
            (&["RANK=0\r WORLD_SIZE=1"], (0, 1, None), "NCCL"),
        ] {
            let builder = with(settings).unwrap();
            assert_eq!((builder.rank, builder.size, builder.local_rank), expected, "{settings:?}");
            assert!(point(&builder).starts_with(host), "{settings:?}: {}", point(&builder));
        }
    }

    #[test]
    fn jobs_get_ports_of_their_own_and_never_that_of_torchrun() {
        let port = |master: u16| {
            let point = point(&with(&[TORCH, &format!("MASTER_PORT={master}")]).unwrap());
            point.strip_prefix("head:").unwrap().parse::<u16>().unwrap()
        };
        assert!((1024..=u16::MAX).all(|master| port(master) != master));
        assert_eq!(std::collections::BTreeSet::from_iter((29_500..29_508).map(port)).len(), 8);
    }

    #[test]
    fn missing_and_contradictory_variables_are_named() {
        for (settings, words) in [
            (&["SLURM_PROCID=0 SLURM_NTASKS=4"][..], "no launcher"),
            (&["RANK=1"], "WORLD_SIZE is not set"),
            (&[TORCH, "RANK="], "RANK is not set"),
            (&[TORCH, "RANK=-1"], "RANK is \"-1\""),
            (&[TORCH, "RANK=4"], "RANK is 4, but WORLD_SIZE is 4"),
            (&[TORCH, "LOCAL_RANK=2"], "LOCAL_RANK is 2, but LOCAL_WORLD_SIZE is 2"),
            (&[TORCH, "LOCAL_WORLD_SIZE=5"], "LOCAL_WORLD_SIZE is 5, but WORLD_SIZE is only 4"),
            (&[TORCH, "MASTER_ADDR="], "MASTER_ADDR is not set; set CUTASK_RENDEZVOUS"),
            (&[TORCH, MPI], "say 3 of 4, but OMPI_COMM_WORLD_RANK and OMPI_COMM_WORLD_SIZE say 1 of 2"),
            (&[MPI], "no meeting point across machines; set CUTASK_RENDEZVOUS"),
            (&[MPI, "CUTASK_RENDEZVOUS=head"], "CUTASK_RENDEZVOUS is \"head\""),
            (&[MPI, "CUTASK_RENDEZVOUS=head:0"], "host:port"),
        ] {
            let error = with(settings).unwrap_err().to_string();
            assert!(error.contains(words), "{settings:?}: {error}");
        }
    }

    #[test]
    fn the_first_host_of_a_list_is_found() {
        let lists = ["a-1", "a,b", "gpu[07,09-12],login", "rack[1-2]gpu[3-4]x,b[1]", "a,b[1-2]"];
        assert_eq!(lists.map(first_host), ["a-1", "a", "gpu07", "rack1gpu3x", "a"]);
    }
}
