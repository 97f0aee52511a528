use super::*;

/// Which of the tickets in lanes 1 and 2 the caller steals first, if lane 1 is on another NUMA node.
fn first_stolen(locate: Option<fn() -> u32>) -> u32 {
    let mut crew = Crew::new(2, None, false);
    crew.locate = locate;
    let shape =
        Shape { after: vec![vec![], vec![0], vec![0]], lanes: 3, choice: Choice::OwnFirst, priority: 0 };
    let (job, crew) = (Job::new(&shape, crew.enrol(&shape)), Arc::new(crew));
    job.lanes[1].node.store(1, Relaxed);
    [1, 2].into_iter().for_each(|lane| job.lanes[lane].tickets.insert(lane as u32));
    let caller = Hand { job: &job, crew: &crew, lane: 0 };
    let [first, second, third] = [(); 3].map(|()| caller.find(false).map(|claim| claim.0));
    assert!(second.is_some() && third.is_none());
    first.unwrap()
}

#[test]
fn a_thread_steals_within_its_numa_node_first() {
    sync::model(|| {
        assert_eq!([first_stolen(None), first_stolen(Some(|| 0)), first_stolen(Some(|| 1))], [1, 2, 1]);
    });
}
