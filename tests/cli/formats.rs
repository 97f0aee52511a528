//! Plans that earlier versions built. `formats/N/model.tgp` is never rebuilt once format N is released;
//! a new format adds a folder, by `tg build model.tg -o model.tgp --isa portable,avx2,avx512`.

use std::fs;

use tegula_plan::FORMAT;

use crate::{Folder, repository};

fn with_plan(format: u32) -> Folder {
    let folder = Folder::with(&[("x.csv", "1\n2\n3\n")]);
    folder.write(
        "old.tgp",
        fs::read(repository().join(format!("tests/cli/formats/{format}/model.tgp"))).unwrap(),
    );
    folder
}

/// The filter gives 10, 17 and 8, which are rotated once. The second run adds 20, and multiplies by
/// twice the sum of the slots, which is then 6.
fn check(folder: &Folder, plan: &str) {
    folder.ok(&format!("run {plan} -i x=x.csv -i at=1 --runs 2 -o y=y.csv -o seen=seen.csv"));
    assert_eq!((folder.numbers("y.csv"), folder.numbers("seen.csv")), (vec![444.0, 336.0, 360.0], vec![2.0]));
    folder.exits(1, &format!("run {plan} -i x=x.csv -i at=-1")).says("at must not be negative");
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_plan_of_any_format_runs_or_names_the_upgrade_and_upgrades() {
    for format in 1..=FORMAT {
        let folder = with_plan(format);
        if format == FORMAT {
            check(&folder, "old.tgp");
            check(&folder, "old.tgp --isa portable");
        } else {
            folder.exits(1, "run old.tgp -i x=x.csv -i at=1").says("tg upgrade");
        }
        folder.ok("upgrade old.tgp -o new.tgp");
        check(&folder, "new.tgp");
    }
}
