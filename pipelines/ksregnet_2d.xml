<?xml version="1.0" encoding="UTF-8"?>
<!-- One slice: golden-angle radial spokes in, deformed images and contours out.
     The whole chain runs in one node: see docs/gadgetron.md. docs/tracking.md lists the properties. -->
<configuration>
  <version>2</version>

  <readers>
    <reader><dll>gadgetron_core_readers</dll><classname>AcquisitionReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>WaveformReader</classname></reader>
    <reader><dll>gadgetron_core_readers</dll><classname>ImageReader</classname></reader>
  </readers>
  <writers>
    <writer><dll>gadgetron_core_writers</dll><classname>ImageWriter</classname></writer>
  </writers>

  <stream>
    <external>
      <execute name="ksregnet_node" target="run" type="python"/>
      <configuration>

        <!-- One slice is too little work to share out. -->
        <property name="threads" value="1"/>

        <gadget name="spoke_accumulator">
          <property name="spokes" value="13"/>
        </gadget>

        <gadget name="inverse_nufft"/>

        <gadget name="ksregnet_registration">
          <property name="method" value="iterated"/>
          <property name="device" value="auto"/>
        </gadget>

        <gadget name="contour_propagation">
          <!-- <property name="contours" value="target.nii.gz"/> -->
        </gadget>

        <gadget name="gate"/>

      </configuration>
    </external>
  </stream>
</configuration>
