//! Runs a Linux program on an emulated Sapphire Rapids. Of the free emulators, Bochs has AVX-512 and qemu doesn't.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::process::Child;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use crate::debian::Unpacked;
use crate::shell::{Run, command};

/// The first release whose Bochs has AVX-VNNI.
const RELEASE: &str = "trixie";
const PACKAGES: &[&str] = &[
    "bochs",
    "bochs-term",
    "bochsbios",
    "vgabios",
    "linux-image-cloud-amd64",
    "busybox-static",
    "isolinux",
    "syslinux-common",
    "genisoimage",
];
const KERNEL_OPTIONS: &[&str] = &[
    "console=ttyS0,115200 quiet",
    // Bochs advertises AMX, but faults when Linux turns it on. The others stay off as nothing here needs them.
    "clearcpuid=amx_tile,pku noxsaves no5lvl ibt=off",
    // A faster boot.
    "mitigations=off nokaslr cryptomgr.notests edd=off",
    // A kernel panic ends Bochs.
    "panic=-1 reboot=triple",
];
const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// The guest prints this and then the program's exit status.
const LAST_WORDS: &str = "exit status: ";

/// Bochs, Linux and the tools that make a disc of them.
pub(crate) fn fetch() -> Result<Unpacked> {
    Unpacked::fetch(RELEASE, PACKAGES)
}

/// Boots Linux with no network, and runs a statically linked program, which must succeed. Returns what it printed.
pub(crate) fn run(debian: &Unpacked, program: &Path, arguments: &[&str]) -> Result<String> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    make_disc(debian, folder, program, arguments)?;

    let mut emulator = start(debian, folder)?;
    let outcome = watch(&mut emulator, folder);
    emulator.kill()?;
    emulator.wait()?;
    outcome
}

fn make_disc(debian: &Unpacked, folder: &Path, program: &Path, arguments: &[&str]) -> Result<()> {
    let disc = folder.join("disc");
    fs::create_dir(&disc)?;
    let busybox = debian.path("usr/bin/busybox");
    fs::copy(&busybox, folder.join("busybox"))?;
    fs::copy(program, folder.join("program"))?;
    let quoted: Vec<String> =
        arguments.iter().map(|argument| format!("'{}'", argument.replace('\'', r"'\''"))).collect();
    // The script stays alive, since Linux panics when its first process ends, and would cut the output short.
    // `dmesg` has Linux print the address of a crash.
    fs::write(
        folder.join("script"),
        format!("/busybox dmesg -n 7\n/program {}\necho {LAST_WORDS}$?\nread never\n", quoted.join(" ")),
    )?;
    fs::write(folder.join("files"), "busybox\nprogram\nscript\n")?;
    let mut cpio = command(busybox);
    cpio.current_dir(folder).args(["cpio", "-o", "-H", "newc", "-F", "disc/initrd"]);
    cpio.stdin(File::open(folder.join("files"))?).run()?;

    let mut boot = fs::read_dir(debian.path("boot"))?.flatten();
    let kernel =
        boot.find(|file| file.file_name().to_string_lossy().starts_with("vmlinuz")).context("no kernel came")?;
    fs::copy(kernel.path(), disc.join("linux"))?;
    fs::copy(debian.path("usr/lib/ISOLINUX/isolinux.bin"), disc.join("isolinux.bin"))?;
    fs::copy(debian.path("usr/lib/syslinux/modules/bios/ldlinux.c32"), disc.join("ldlinux.c32"))?;
    let menu = format!("default linux initrd=initrd {} rdinit=/busybox -- sh /script\n", KERNEL_OPTIONS.join(" "));
    fs::write(disc.join("isolinux.cfg"), menu)?;
    let options = "-quiet -b isolinux.bin -no-emul-boot -boot-load-size 4 -boot-info-table -o disc.iso disc";
    debian.program("genisoimage").current_dir(folder).args(options.split(' ')).run()
}

fn start(debian: &Unpacked, folder: &Path) -> Result<Child> {
    let roms = debian.path("usr/share/bochs");
    let roms = roms.display();
    let settings = format!(
        "plugin_ctrl: speaker=0
cpu: model=sapphire_rapids, ips=200000000, reset_on_triple_fault=0
megs: 1024
romimage: file=\"{roms}/BIOS-bochs-latest\", options=fastboot
vgaromimage: file=\"{roms}/VGABIOS-lgpl-latest\"
ata0-master: type=cdrom, path=disc.iso, status=inserted
boot: cdrom
com1: enabled=1, mode=file, dev=console
display_library: term
sound: driver=dummy
clock: sync=none
log: log
panic: action=fatal
"
    );
    fs::write(folder.join("bochsrc"), settings)?;
    let screen = File::create(folder.join("screen"))?;
    let mut bochs = debian.program("bochs-bin");
    bochs.current_dir(folder).args(["-q", "-f", "bochsrc"]).stdout(screen.try_clone()?).stderr(screen);
    bochs.env("LTDL_LIBRARY_PATH", debian.path("usr/lib/x86_64-linux-gnu/bochs/plugins")).env("TERM", "vt100");
    bochs.spawn().context("can't start Bochs")
}

fn watch(emulator: &mut Child, folder: &Path) -> Result<String> {
    let read = |name: &str| match fs::read(folder.join(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        bytes => bytes.map(|bytes| String::from_utf8_lossy(&bytes).replace('\r', "")),
    };
    let start = Instant::now();
    loop {
        std::thread::sleep(Duration::from_secs(1));
        let console = read("console")?;
        if let Some((output, status)) = finished(&console) {
            ensure!(status == "0", "the emulated program ended with status {status}:\n{output}");
            return Ok(output.into());
        }
        if emulator.try_wait()?.is_some() {
            let said = read("screen")? + &read("log")?;
            let lines: Vec<&str> = said.lines().collect();
            let last = lines[lines.len().saturating_sub(30)..].join("\n");
            bail!("Bochs stopped early:\n{last}\nThe guest printed:\n{console}");
        }
        ensure!(start.elapsed() < TIME_LIMIT, "the emulated program ran for over {TIME_LIMIT:?}:\n{console}");
    }
}

/// The program's output and exit status, once both have come in full.
fn finished(console: &str) -> Option<(&str, &str)> {
    let (output, rest) = console.rsplit_once(LAST_WORDS)?;
    Some((output, rest.split_once('\n')?.0))
}

#[cfg(test)]
mod tests {
    use super::finished;

    #[test]
    fn a_status_counts_once_its_line_is_whole() {
        assert_eq!(finished("3 passed\n"), None);
        assert_eq!(finished("3 passed\nexit status: 1"), None);
        assert_eq!(finished("3 passed\nexit status: 132\n"), Some(("3 passed\n", "132")));
    }
}
