//! The workers of a device, or the channels of a link, booked one step after another.

use cranelift_entity::EntityRef;
use tegula_ir::machine::{DeviceId, Machine};

#[derive(Clone)]
pub struct Pool {
    /// When each unit comes free, and its number, soonest first. Empty if there is no limit.
    units: Vec<(u64, u32)>,
}

impl Pool {
    fn new(units: u32) -> Pool {
        Pool { units: (0..units).rev().map(|unit| (0, unit)).collect() }
    }

    pub fn of_devices(machine: &Machine) -> Vec<Pool> {
        machine.devices.values().map(|device| Pool::new(device.workers)).collect()
    }

    /// One for each direction of each link.
    pub fn of_lanes(machine: &Machine) -> Vec<Pool> {
        machine.links.values().flat_map(|link| [Pool::new(link.channels), Pool::new(link.channels)]).collect()
    }

    pub fn clear(&mut self) {
        self.units.iter_mut().for_each(|unit| unit.0 = 0);
    }

    /// How many units have been booked.
    pub fn used(&self) -> u32 {
        self.units.iter().filter(|unit| unit.0 > 0).count() as u32
    }

    /// When `count` units could start a step that is `ready` then.
    #[inline]
    pub fn earliest(&self, ready: u64, count: u32) -> u64 {
        self.units.get((count as usize).wrapping_sub(1)).map_or(ready, |unit| unit.0.max(ready))
    }

    /// Has `book` give the end of a step that is ready at some time, and that holds every worker of its
    /// `guests` while it runs.
    #[inline]
    pub fn with_guests(
        devices: &mut [Pool],
        guests: &[DeviceId],
        ready: u64,
        book: impl FnOnce(&mut [Pool], u64) -> u64,
    ) -> u64 {
        let idle_from = guests.iter().filter_map(|guest| devices[guest.index()].units.last());
        let ready = idle_from.fold(ready, |ready, unit| ready.max(unit.0));
        let end = book(devices, ready);
        guests.iter().for_each(|guest| devices[guest.index()].units.iter_mut().for_each(|unit| unit.0 = end));
        end
    }

    /// Books the units of these numbers, which ascend, and returns the step's end.
    pub fn book_these(&mut self, ready: u64, numbers: &[u32], ns: u64) -> u64 {
        let is_wanted = |unit: &(u64, u32)| numbers.binary_search(&unit.1).is_ok();
        let end = ns
            + self.units.iter().filter(|unit| is_wanted(unit)).fold(ready, |start, unit| start.max(unit.0));
        self.units.iter_mut().filter(|unit| is_wanted(unit)).for_each(|unit| unit.0 = end);
        self.units.sort_by_key(|unit| unit.0);
        end
    }

    /// Books `count` units as early as possible, tells `taken` which, and returns the step's end.
    ///
    /// It takes those that have been idle for the shortest time, which keeps a chain on one worker.
    #[inline]
    pub fn book(&mut self, ready: u64, count: u32, ns: u64, mut taken: impl FnMut(u32)) -> u64 {
        let start = self.earliest(ready, count);
        let (end, count) = (start + ns, count as usize);
        match &mut self.units[..] {
            [] => {}
            _ if count == 0 => {}
            [only] => {
                only.0 = end;
                taken(only.1);
            }
            units => {
                let idle = units.partition_point(|unit| unit.0 <= start);
                let sooner = units.partition_point(|unit| unit.0 <= end);
                for unit in &mut units[idle - count..idle] {
                    unit.0 = end;
                    taken(unit.1);
                }
                units[idle - count..sooner].rotate_left(count);
            }
        }
        end
    }
}
