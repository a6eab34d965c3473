//! Reads the main loop out of nvdisasm's listing of a kernel.

use std::collections::HashMap;

/// Each instruction that multiplies, and the multiply-adds that it does for each of a warp's 32 threads.
const PRODUCTS: [(&str, usize); 4] = [
    ("IMMA.16832", 16 * 8 * 32 / 32),
    ("IMMA.16816", 16 * 8 * 16 / 32),
    ("HMMA.16816", 16 * 8 * 16 / 32),
    ("IDP.4A", 4),
];

#[derive(Clone, Copy)]
struct Instruction<'a> {
    opcode: &'a str,
    operands: &'a str,
}

impl<'a> Instruction<'a> {
    /// A line such as `/*0a30*/ @!P0 LDG.E R4, [R2.64] ;`.
    fn parse(line: &'a str) -> Option<Self> {
        let (_, text) = line.trim().strip_prefix("/*")?.split_once("*/")?;
        let (text, _) = text.trim().split_once(';')?;
        let text = if text.starts_with('@') { text.split_once(' ')?.1 } else { text };
        let (opcode, operands) = text.split_once(' ').unwrap_or((text, ""));
        Some(Self { opcode, operands })
    }

    fn is(&self, name: &str) -> bool {
        self.opcode.split('.').next() == Some(name)
    }

    fn multiply_adds(&self) -> usize {
        PRODUCTS.iter().find(|(opcode, _)| self.opcode.starts_with(opcode)).map_or(0, |product| product.1)
    }

    /// The numbers of its registers. The first is the one that it writes.
    fn registers(&self) -> impl Iterator<Item = usize> {
        self.operands.split(|c: char| !c.is_alphanumeric()).filter_map(|word| word.strip_prefix('R')?.parse().ok())
    }

    /// The label that it branches to.
    fn destination(&self) -> Option<&'a str> {
        let (_, label) = self.operands.split_once("`(").filter(|_| self.is("BRA"))?;
        label.split(')').next()
    }
}

/// The instructions from a label to a branch back to it, those that a turn may skip included.
pub(super) struct Loop<'a>(Vec<Instruction<'a>>);

impl<'a> Loop<'a> {
    /// The shortest of the loops with the most multiply-adds.
    pub(super) fn main(listing: &'a str) -> Option<Self> {
        let mut instructions = Vec::new();
        let mut labels = HashMap::new();
        let mut loops = Vec::new();
        for line in listing.lines() {
            if let Some(label) = line.strip_suffix(':') {
                labels.insert(label, instructions.len());
            }
            let Some(instruction) = Instruction::parse(line) else { continue };
            instructions.push(instruction);
            if let Some(&start) = instruction.destination().and_then(|label| labels.get(label)) {
                loops.push(Self(instructions[start..].to_vec()));
            }
        }
        loops.retain(|found| found.multiply_adds() > 0);
        loops.into_iter().max_by_key(|found| (found.multiply_adds(), std::cmp::Reverse(found.len())))
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn multiply_adds(&self) -> usize {
        self.0.iter().map(Instruction::multiply_adds).sum()
    }

    pub(super) fn tensor_multiply_adds(&self) -> usize {
        self.0.iter().filter(|instruction| !instruction.is("IDP")).map(Instruction::multiply_adds).sum()
    }

    pub(super) fn inner_branches(&self) -> usize {
        self.0.iter().filter(|instruction| instruction.is("BRA")).count() - 1
    }

    /// Whether at least a quarter of the products come after the last load from global memory, to hide its latency.
    /// A loop with no such load has had its loads moved out of line, where they wouldn't be counted.
    pub(super) fn loads_before_products(&self) -> bool {
        let later = self.0.iter().rev().take_while(|instruction| !instruction.is("LDG"));
        let has_loads = self.0.iter().any(|instruction| instruction.is("LDG"));
        has_loads && 4 * later.map(Instruction::multiply_adds).sum::<usize>() >= self.multiply_adds()
    }

    /// How many loads of weights start before any of them is used.
    ///
    /// Weights and activations both come 16 bytes at a time, but only activations go straight into a dot product.
    pub(super) fn weight_loads_in_flight(&self) -> usize {
        let mut loads = Vec::new();
        for (start, load) in self.0.iter().enumerate().filter(|(_, load)| load.opcode.starts_with("LDG.E.128")) {
            let Some(first) = load.registers().next() else { continue };
            let reads =
                |user: &Instruction<'_>| user.registers().skip(1).any(|read| (first..first + 4).contains(&read));
            let used = (start + 1..self.len()).find(|&index| reads(&self.0[index]));
            loads.extend(used.filter(|&index| !self.0[index].is("IDP")).map(|used| (start, used)));
        }
        let first_use = loads.iter().map(|&(_, used)| used).min().unwrap_or(0);
        loads.iter().filter(|&&(start, _)| start < first_use).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_load_that_starts_after_the_first_is_used_is_not_in_flight_with_it() {
        let listing = "\
.L_x_0:
        /*0000*/       IADD3 R1, R1, 0x1, RZ ;
.L_x_1:
        /*0010*/       LDG.E.128.CONSTANT R4, desc[UR8][R2.64] ;
        /*0020*/       LDG.E.128.CONSTANT R8, desc[UR8][R20.64] ;
        /*0030*/       LOP3.LUT R16, R5, 0x1010101, RZ, 0xc0, !PT ;
        /*0040*/   @P1 LDG.E.128.CONSTANT R12, desc[UR8][R2.64+0x100] ;
        /*0050*/       IDP.4A.S8.S8 R0, R16, R8.reuse, R0 ;
        /*0060*/       LOP3.LUT R16, R12, 0x1010101, RZ, 0xc0, !PT ;
        /*0070*/  @!P0 BRA `(.L_x_1) ;
        /*0080*/  @!P2 BRA `(.L_x_0) ;
        /*0090*/       EXIT ;";
        let main = Loop::main(listing).unwrap();
        assert_eq!(main.len(), 7);
        assert_eq!(main.multiply_adds(), 4);
        assert_eq!(main.tensor_multiply_adds(), 0);
        assert_eq!(main.inner_branches(), 0);
        assert_eq!(main.weight_loads_in_flight(), 1);
    }

    #[test]
    fn loads_that_lie_outside_the_loop_dont_come_before_its_products() {
        let listing = |first: &str| {
            format!(
                "\
.L_x_0:
        /*0000*/       {first} ;
        /*0010*/       IMMA.16832.S8.S8 R8, R12.ROW, R16.COL, R8 ;
        /*0020*/  @!P0 BRA `(.L_x_0) ;"
            )
        };
        assert!(Loop::main(&listing("LDG.E R4, desc[UR8][R2.64]")).unwrap().loads_before_products());
        assert!(!Loop::main(&listing("@P1 BRA `(.L_x_9)")).unwrap().loads_before_products());
    }
}
