//! Small writes, such as a token's inputs, go through one buffer that is used again and again. wgpu's own
//! `write_buffer` has the driver make and free a buffer for each.

use wgpu::BufferUsages;

const BYTES: usize = 256 << 10;

pub(crate) struct Staging {
    buffer: wgpu::Buffer,
    state: State,
}

enum State {
    /// The buffer is mapped, or will be when the queue has been waited for.
    Empty,
    /// So many of its bytes wait to be copied.
    Filling(usize, wgpu::CommandEncoder),
    /// The GPU has it.
    Submitted,
}

impl Staging {
    /// The buffer can be used after the first wait.
    pub(crate) fn new(device: &wgpu::Device) -> Self {
        let usage = BufferUsages::MAP_WRITE | BufferUsages::COPY_SRC;
        let descriptor = wgpu::BufferDescriptor { label: None, size: BYTES as u64, usage, mapped_at_creation: false };
        Self { buffer: device.create_buffer(&descriptor), state: State::Submitted }
    }

    /// Takes a write, unless there is no room for it now.
    pub(crate) fn write(&mut self, device: &wgpu::Device, target: &wgpu::Buffer, offset: usize, bytes: &[u8]) -> bool {
        let start = match self.state {
            State::Empty => 0,
            State::Filling(used, _) => used.next_multiple_of(wgpu::MAP_ALIGNMENT as usize),
            State::Submitted => return false,
        };
        let end = start + bytes.len();
        if bytes.is_empty() || end > BYTES {
            return false;
        }
        let Ok(mut mapped) = self.buffer.get_mapped_range_mut(start as u64..end as u64) else { return false };
        mapped.copy_from_slice(bytes);
        let mut encoder = match std::mem::replace(&mut self.state, State::Empty) {
            State::Filling(_, encoder) => encoder,
            _ => device.create_command_encoder(&Default::default()),
        };
        encoder.copy_buffer_to_buffer(&self.buffer, start as u64, target, offset as u64, bytes.len() as u64);
        self.state = State::Filling(end, encoder);
        true
    }

    pub(crate) fn has_writes(&self) -> bool {
        matches!(self.state, State::Filling(..))
    }

    /// The commands for the writes so far, which must be submitted next.
    pub(crate) fn take_writes(&mut self) -> Option<wgpu::CommandBuffer> {
        match std::mem::replace(&mut self.state, State::Submitted) {
            State::Filling(_, encoder) => {
                self.buffer.unmap();
                Some(encoder.finish())
            }
            idle => {
                self.state = idle;
                None
            }
        }
    }

    /// Asks for the buffer back, just before a wait. If that fails, no write finds room.
    pub(crate) fn reclaim(&mut self) {
        if matches!(self.state, State::Submitted) {
            self.buffer.map_async(wgpu::MapMode::Write, .., |_| {});
            self.state = State::Empty;
        }
    }
}
