# Reads commands from stdin, one per line, and runs each as PowerShell's own prompt would. Commands run
# in a separate runspace, so nothing that they define or set can affect this loop.
# The syntax is that of Windows PowerShell 5.1. Whole-line comments are removed before it is sent.
param($token, $columns)

$utf8 = [Text.UTF8Encoding]::new($false)
$onWindows = [Environment]::OSVersion.Platform -eq 'Win32NT'
try { [Console]::OutputEncoding = $utf8 } catch {}
if ($PSStyle) { $PSStyle.OutputRendering = 'PlainText' }
$stdout, $stderr = [Console]::OpenStandardOutput(), [Console]::OpenStandardError()

function Send-Text($stream, $text) {
  $bytes = $utf8.GetBytes($text)
  $stream.Write($bytes, 0, $bytes.Length)
  $stream.Flush()
}

function Send-Marker($message) {
  foreach ($stream in $stderr, $stdout) {
    Send-Text $stream "$([char]30)$token$message$([char]31)$([Environment]::NewLine)"
  }
}

# Binds a native function. Add-Type could do this too, but it starts a compiler, which takes a second.
function Import-Native($library, $name, $returns, [type[]]$takes) {
  $assembly = [Reflection.Emit.AssemblyBuilder]::DefineDynamicAssembly([Reflection.AssemblyName]::new($name), 'Run')
  $type = $assembly.DefineDynamicModule($name).DefineType($name, 'Public')
  $method = $type.DefinePInvokeMethod($name, $library, 'Public, Static, PinvokeImpl', 'Standard', $returns, $takes, 'Winapi', 'Ansi')
  $method.SetImplementationFlags('PreserveSig')
  $type.CreateType()
}

# This loop keeps the real stdin. Programs inherit an empty one, so they cannot block on it or read the next command.
if ($onWindows) {
  $pipe = [Console]::OpenStandardInput()
  $empty = [IO.Pipes.AnonymousPipeServerStream]::new('Out', 'Inheritable')
  $null = (Import-Native kernel32 SetStdHandle ([bool]) ([int], [IntPtr]))::SetStdHandle(-10, $empty.ClientSafePipeHandle.DangerousGetHandle())
  $empty.SafePipeHandle.Close()
} else {
  $copy = (Import-Native libc dup ([int]) ([int]))::dup(0)
  $pipe = [IO.FileStream]::new([Microsoft.Win32.SafeHandles.SafeFileHandle]::new($copy, $true), 'Read')
  $empty = [IO.File]::OpenRead('/dev/null')
  $null = (Import-Native libc dup2 ([int]) ([int], [int]))::dup2([int]$empty.SafeFileHandle.DangerousGetHandle(), 0)
}
$requests = [IO.StreamReader]::new($pipe)
[Console]::SetIn([IO.TextReader]::Null)

# Prints the commands' output. It is loaded as a module in their runspace, and DebuggerHidden keeps it out of their traces.
$printer = {
  param($state, $columns)
  Set-StrictMode -Off
  $ErrorActionPreference, $PSDefaultParameterValues = 'Continue', @{}
  $format = { Microsoft.PowerShell.Utility\Out-String -Stream -Width $columns }

  # Prints the next lines of a table, except those that $earlyPrinter has printed already.
  $state.PrintLines = {
    [Diagnostics.DebuggerHidden()] param($table, $lines)
    [Threading.Monitor]::Enter($table)
    foreach ($line in $lines) {
      if ($line) { $table.Held = $null }
      if (++$table.Formatted -gt $table.Printed) { $table.Printed++; $Host.UI.WriteLine($line) }
    }
    [Threading.Monitor]::Exit($table)
  }

  $state.Flush = {
    [Diagnostics.DebuggerHidden()] param()
    $table, $state.Table, $state.Shape = $state.Table, $null, $null
    if ($table) { & $state.PrintLines $table $table.Formatter.End(); $table.Held = $null }
  }

  $state.Show = {
    [Diagnostics.DebuggerHidden()] param($item)
    if ($item -is [Management.Automation.ErrorRecord]) { return Microsoft.PowerShell.Core\Out-Default -InputObject $item }
    if ($item -is [string] -and -not $state.Table) { return $Host.UI.WriteLine($item) }
    if ($null -eq $item) { return }
    if ($item -is [array]) { foreach ($one in $item) { & $state.Show $one }; return }
    # A table has the columns of its first row, so an object of another shape starts a new one.
    $shape = $item.PSTypeNames[0]
    if ($item -is [string] -or $item -is [int]) { $shape = $state.Shape }
    elseif ($item -is [IO.FileSystemInfo]) { $shape = 'file' }
    elseif ($shape -like '*.Internal.Format.*') { $shape = 'formatted' }
    elseif ($item -is [Management.Automation.PSCustomObject]) { $shape += $item.PSObject.Properties.Name }
    if ($shape -ne $state.Shape -or -not $state.Table) {
      & $state.Flush
      $held = [Collections.ArrayList]::Synchronized([Collections.ArrayList]::new())
      $table = @{ Formatter = $format.GetSteppablePipeline(); Held = $held; Formatted = 0; Printed = 0 }
      $table.Formatter.Begin($true)
      $state.Shape, $state.Table = $shape, $table
    }
    $table = $state.Table
    $lines = $table.Formatter.Process($item)
    if ($lines.Count) { & $state.PrintLines $table $lines }
    if ($null -ne $table.Held) {
      $null = $table.Held.Add($item), $state.RowsHeld.Set()
      if ($state.EarlyPrinter.InvocationStateInfo.State -eq 'NotStarted') { $null = $state.EarlyPrinter.BeginInvoke() }
    }
  }

  # When a pipeline ends in a command named Out-Default, programs write straight to stdout and stderr, so
  # their bytes are unchanged. This function runs in the global scope, and uses Write-Error to preserve $?.
  function Out-Default {
    [Diagnostics.DebuggerHidden()] param([Parameter(ValueFromPipeline)] $__aptl_item)
    begin { if (-not $__aptl.Succeeded) { Microsoft.PowerShell.Utility\Write-Error '' -ErrorAction Ignore } }
    process {
      if ($__aptl.Status.Value) { & $__aptl.Show $__aptl_item }
      else { & $__aptl.Show $__aptl_item; Microsoft.PowerShell.Utility\Write-Error '' -ErrorAction Ignore }
    }
    end { $__aptl.Succeeded = $__aptl.Status.Value; & $__aptl.Flush }
  }
  $state.Print = Get-Command Out-Default -CommandType Function
  New-Variable __aptl $state -Scope Global -Option Constant

  # Notes the latest error whenever LASTEXITCODE is set. A program's exit code becomes the command's
  # only if no further error follows.
  class CodeWatcher : Management.Automation.ArgumentTransformationAttribute {
    [hashtable] $State
    [Diagnostics.DebuggerHidden()]
    [object] Transform([Management.Automation.EngineIntrinsics] $engine, [object] $code) {
      $this.State.Code, $this.State.ErrorBefore = $code, $null
      if ($global:Error.Count) { $this.State.ErrorBefore = $global:Error[0] }
      return $code
    }
  }
  $state.Watch = {
    [Diagnostics.DebuggerHidden()] param()
    $global:LASTEXITCODE = $global:LASTEXITCODE
    $ExecutionContext.SessionState.PSVariable.Get('global:LASTEXITCODE').Attributes.Add([CodeWatcher]@{ State = $state })
  }
  Export-ModuleMember
}

# PowerShell holds back the first rows of a table to choose its column widths, until another row comes or
# the command ends. A command that is stopped would lose them, so this prints them from another thread.
$earlyPrinter = {
  param($state, $columns, $ui)
  while ($state.RowsHeld.WaitOne()) {
    [Threading.Thread]::Sleep(100)
    $table = $state.Table
    $held = $table.Held
    if (-not $held) { continue }
    $rows = $held.ToArray()
    # The rows from Format-Table get their column widths only once the records that end a table follow.
    if ($rows[0].PSTypeNames[0] -like '*.FormatStartData') { $rows += (@{ a = 1 } | Format-Table)[-2, -1] }
    try { $lines = ($rows | Out-String -Width $columns).TrimEnd() -split '\r?\n' } catch { continue }
    [Threading.Monitor]::Enter($table)
    while ($null -ne $table.Held -and $table.Printed -lt $lines.Count) { $ui.WriteLine($lines[$table.Printed++]) }
    [Threading.Monitor]::Exit($table)
  }
}

$state = [hashtable]::Synchronized(@{ Succeeded = $true; RowsHeld = [Threading.AutoResetEvent]::new($false) })
$state.EarlyPrinter = [powershell]::Create().AddScript("$earlyPrinter").AddArgument($state).AddArgument($columns).AddArgument($Host.UI)
$runspace = [runspacefactory]::CreateRunspace($Host)
$runspace.ThreadOptions = 'ReuseThread'
$runspace.Open()
$variables = $runspace.SessionStateProxy.PSVariable
# This is $?. It is kept here, because a command can remove the variable.
$state.Status = $variables.Get('?')
$variables.Set('OutputEncoding', $utf8)
$variables.Set('ProgressPreference', 'SilentlyContinue')
$env:PAGER = $env:GIT_PAGER = 'cat'
$settings = [Management.Automation.PSInvocationSettings]@{ ExposeFlowControlExceptions = $true }

function New-Pipeline($text) {
  $pipeline = [powershell]::Create()
  $pipeline.Runspace = $runspace
  $pipeline.AddScript($text)
}

$null = (New-Pipeline '$null = New-Module ([scriptblock]::Create($args[0])) -ArgumentList $args[1], $args[2]').AddArgument("$printer").AddArgument($state).AddArgument($columns).Invoke()

function Get-FailureCode {
  $errors, $latest = $variables.GetValue('Error'), $null
  if ($errors.Count) { $latest = $errors[0] }
  if ($state.Code -is [int] -and $state.Code -and [object]::ReferenceEquals($latest, $state.ErrorBefore)) { $state.Code } else { 1 }
}

function Invoke-Helper($block) { $null = (New-Pipeline '& $args[0]').AddArgument($block).Invoke() }

function Invoke-Text($text) {
  if (-not $variables.Get('LASTEXITCODE').Attributes.Count) { Invoke-Helper $state.Watch }
  if (-not $variables.Get('?')) { $variables.Set($state.Status) }
  $state.Code = $null
  $pipeline = New-Pipeline $text
  $pipeline.Commands.Commands[0].MergeMyResults('Error', 'Output')
  try {
    $null = $pipeline.AddCommand($state.Print).Invoke($null, $settings)
    if ($state.Succeeded) { 'E0' } else { "E$(Get-FailureCode)" }
  } catch {
    $failure = $_.Exception.InnerException
    Invoke-Helper $state.Flush
    $state.Succeeded = $failure -is [Management.Automation.FlowControlException]
    if ($failure -is [Management.Automation.ExitException]) { "X$($failure.Argument)" }
    elseif ($state.Succeeded) { 'E0' }
    else {
      $message = $failure.ErrorRecord | Out-String -Width $columns
      if (-not "$message".Trim()) { $message = "$($failure.Message)" }
      if ($failure -is [Management.Automation.ParseException]) {
        # Parsed this way, the error also shows its line and column.
        try { $null = [scriptblock]::Create($text) } catch { $message = $_.Exception.InnerException.Message }
      }
      Send-Text $stderr ($message.Trim() + [Environment]::NewLine)
      'E1'
    }
  } finally {
    $pipeline.Dispose()
  }
}

# A name that could end the marker early, or overflow it, is left out.
function Get-Folder {
  $path = $runspace.SessionStateProxy.Path.CurrentLocation.Path
  if ($path.Length -gt 4000 -or $path.IndexOf([char]31) -ge 0) { '""' } else { '"' + $path + '"' }
}

$identity = if ($onWindows) { "$PID/windows" } else { (Import-Native libc getsid ([int]) ([int]))::getsid(0) }
Send-Marker "S$identity $(Get-Folder)"
while ($request = $requests.ReadLine()) {
  $token, $encoded = $request.Split(' ')
  Send-Marker B
  $outcome = Invoke-Text $utf8.GetString([Convert]::FromBase64String($encoded))
  Send-Marker "$outcome $(Get-Folder)"
  if ($outcome[0] -eq 'X') { break }
}
[Environment]::Exit(0)
